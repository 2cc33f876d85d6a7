#include "cluster/data/shared_recordings.h"

#include "crypto/hash.h"

namespace feedline::cluster {
namespace {

/// With two, a recording outlives any one member.
constexpr std::size_t kHolders = 2;

/// When a job starts on all members, the recordings of a few say as much as those of all.
constexpr std::size_t kMaxSenders = 4;
constexpr Duration kSendersPeriod = 1min;

}  // namespace

std::vector<std::string> SharedRecordings::get(const replay::RecordingKey& key, const Cancel& cancel) {
  if (!shares_(key.origin)) {
    return {};
  }
  // A member that has just joined may rank first, and has nothing.
  const auto snapshot = members_.snapshot();
  std::vector<Peer> holders = snapshot->ranked(hash64(key.name), 1);
  holders.append_range(snapshot->earlier_owners(hash64(key.name), kHolders));
  std::vector<std::string> encoded(holders.size());
  std::ignore = parallel_for(holders.size(), holders.size(), [&](std::size_t index) -> Result<> {
    if (const std::shared_ptr<PeerClient>& client = holders[index].client) {
      PeerMessage response = client->call_unary(GetRecordings{key.name}, cancel).value_or(Refusal());
      if (auto* recordings = std::get_if<RecordingsMessage>(&response)) {
        encoded[index] = std::move(recordings->encoded);
      }
    }
    return {};
  });
  std::erase(encoded, "");
  return encoded;
}

void SharedRecordings::put(const replay::RecordingKey& key, const std::string& encoded,
                           const Cancel& cancel) {
  for (const Peer& holder :
       members_.snapshot()->ranked(hash64(key.name), shares_(key.origin) ? kHolders : 0)) {
    RecordingsMessage request{.name = key.name, .sender = members_.self().id};
    if (holder.client && holder.client->call_for<Ack>(request, cancel)) {
      request.encoded = encoded;
      std::ignore = holder.client->call_unary(request, cancel);
    }
  }
}

bool SharedRecordings::accepts(const RecordingsMessage& offer) {
  std::vector<MemberId> senders = senders_.find(offer.name, kSendersPeriod).value_or({});
  if (std::ranges::contains(senders, offer.sender)) {
    return true;
  }
  if (senders.size() >= kMaxSenders) {
    return false;
  }
  senders.push_back(offer.sender);
  senders_.put(offer.name, std::move(senders));
  return true;
}

}  // namespace feedline::cluster
