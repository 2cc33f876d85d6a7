#include "cluster/data/shared_listings.h"

#include <utility>

#include "base/thread_group.h"
#include "metadata/listing_writer.h"

namespace feedline::cluster {
namespace {

/// A larger listing goes to a file as it arrives.
constexpr std::uint64_t kMaxReceivedInMemory = 4 * kMiB;

/// A request that gives listings to their owner has at most this many bytes of entries.
constexpr std::uint64_t kMaxPutBytes = kMaxMessageBytes * 3 / 4;

constexpr std::size_t kMaxConcurrentPuts = 16;

using ListedFolder = ListingPeers::Listings::value_type;

std::string arrival_key(const WireIdentity& identity, const std::string& prefix) {
  return identity.origin + '\0' + identity.principal + '\0' + prefix;
}

PutListings::Folder offer_of(const ListedFolder& folder) {
  const auto& [prefix, listed] = folder;
  return {.prefix = prefix,
          .age = WallClock::now() - listed.time,
          .fingerprint = listed.listing->fingerprint().value_or(0)};
}

/// Offers the fingerprints, and then sends the entries that the owner asks for.
Result<> put_to_owner(PeerClient& owner, const WireIdentity& identity,
                      const std::vector<const ListedFolder*>& folders, const Cancel& cancel) {
  PutListings request{.reader = identity};
  for (const ListedFolder* folder : folders) {
    request.folders.push_back(offer_of(*folder));
  }
  const MissingListings missing = FL_TRY(owner.call_for<MissingListings>(request, cancel));
  request.folders.clear();
  std::uint64_t bytes = 0;
  const auto send = [&]() -> Result<> {
    FL_TRY(request.folders.empty() ? Result<PeerMessage>() : owner.call_unary(request, cancel));
    request.folders.clear();
    bytes = 0;
    return {};
  };
  for (const std::size_t position : missing.positions) {
    const Listing* listing = position < folders.size() ? folders[position]->second.listing.get() : nullptr;
    if (listing == nullptr || listing->totals().bytes > kMaxPutBytes) {
      continue;
    }
    FL_TRY(bytes + listing->totals().bytes > kMaxPutBytes ? send() : Result<>());
    bytes += listing->totals().bytes;
    const PageMessage entries = message_of(FL_TRY(listing->read_all()));
    request.folders.emplace_back(offer_of(*folders[position])).entries = entries;
  }
  return send();
}

}  // namespace

PageMessage message_of(const ListingPage& page) {
  return {.rows = std::string(page.row_bytes()), .text = std::string(page.text())};
}

ListingPeers::Response SharedListings::get_listing(const SourceIdentity& identity, const std::string& prefix,
                                                   const Request& request, const Cancel& cancel) {
  const std::shared_ptr<PeerClient> owner = owner_of(identity, prefix);
  if (!owner) {
    return {};
  }
  const GetListing call{.reader = {.origin = identity.origin, .principal = identity.principal},
                        .prefix = prefix,
                        .with_siblings = request.with_siblings,
                        .entry_limit = request.entry_limit,
                        .known = request.known ? request.known->fingerprint().value_or(0) : 0,
                        .asker = members_.self().id,
                        .zone = members_.self().zone};
  const auto arrival = arrivals_.join(arrival_key(call.reader, prefix));
  Response response = get_from_owner(*owner, call, request, cancel);
  if (arrival.leader) {
    arrival.leader->set_result(response.listed.listing);
  }
  return response;
}

/// The owner says which listing is current, and how old it is. The entries may come from another member.
ListingPeers::Response SharedListings::get_from_owner(PeerClient& owner, GetListing call,
                                                      const Request& request, const Cancel& cancel) {
  for (;; call.asker = 0) {
    const WallTime sent = WallClock::now();
    const WallTime since = std::min(request.since, sent);
    const auto time_of = [&](Duration age) {
      return std::max(sent - std::clamp(age, Duration(0), kForever), since);
    };
    call.max_age = sent - since;
    auto [first, listing] = receive(owner, call, cancel);
    if (const auto* unchanged = std::get_if<ListingUnchanged>(&first)) {
      return {.listed = {.listing = request.known, .time = time_of(unchanged->age)}};
    }
    const auto* header = std::get_if<ListingHeader>(&first);
    if (header == nullptr) {
      const auto* refusal = std::get_if<Refusal>(&first);
      return {.is_over_limit = refusal != nullptr && refusal->reason == Refusal::Reason::over_limit &&
                               request.entry_limit != kAllEntries};
    }
    if (const std::shared_ptr<PeerClient> holder = members_.client_for(header->holder)) {
      const CopyListing copy{
          .reader = call.reader, .prefix = call.prefix, .fingerprint = header->fingerprint};
      listing = receive(*holder, copy, cancel).listing;
    }
    if (listing || header->holder == 0 || call.asker == 0) {
      return {.listed = {.listing = std::move(listing), .time = time_of(header->age)}};
    }
  }
}

SharedListings::Received SharedListings::receive(PeerClient& client, const PeerMessage& request,
                                                 const Cancel& cancel) {
  std::optional<PeerMessage> first;
  std::optional<ListingWriter> writer;
  const PeerClient::Receiver take = [&](PeerMessage message, const Buffer&) -> Result<> {
    if (!first) {
      const auto* header = std::get_if<ListingHeader>(&message);
      if (header != nullptr && header->holder == 0) {
        writer.emplace(header->bytes > kMaxReceivedInMemory ? files_.create() : nullptr);
      }
      first = std::move(message);
      return {};
    }
    auto* entries = std::get_if<PageMessage>(&message);
    const std::optional<ListingPage> page = entries != nullptr && writer
                                                ? ListingPage::decode(entries->rows, std::move(entries->text))
                                                : std::nullopt;
    if (!page) {
      return fail(ErrorKind::failed, "the listing is malformed");
    }
    for (std::size_t index = 0; index < page->size(); ++index) {
      writer->append(*page, index);
    }
    return {};
  };
  if (!client.call(request, take, cancel) || !first) {
    return {};
  }
  Received received{.first = *std::move(first)};
  if (writer) {
    const ListingHeader& header = std::get<ListingHeader>(received.first);
    auto listing = std::make_shared<const Listing>(std::move(*writer).finish(header.has_marker));
    received.listing = listing->fingerprint() == header.fingerprint ? std::move(listing) : nullptr;
  }
  return received;
}

std::shared_ptr<const Listing> SharedListings::await_arrival(const WireIdentity& identity,
                                                             const std::string& prefix,
                                                             const Cancel& cancel) {
  const auto arrival = arrivals_.find(arrival_key(identity, prefix));
  return arrival ? arrival->result.wait(cancel).value_or(nullptr) : nullptr;
}

void SharedListings::put_listings(const SourceIdentity& identity, const Listings& listings,
                                  const Cancel& cancel) {
  std::map<std::shared_ptr<PeerClient>, std::vector<const ListedFolder*>> by_owner;
  for (const ListedFolder& folder : listings) {
    by_owner[owner_of(identity, folder.first)].push_back(&folder);
  }
  by_owner.erase(nullptr);
  const auto owners = std::ranges::to<std::vector>(std::move(by_owner));
  std::ignore = parallel_for(owners.size(), kMaxConcurrentPuts, [&](std::size_t index) {
    const auto& [owner, folders] = owners[index];
    std::ignore =
        put_to_owner(*owner, {.origin = identity.origin, .principal = identity.principal}, folders, cancel);
    return Result<>();
  });
}

std::shared_ptr<PeerClient> SharedListings::owner_of(const SourceIdentity& identity,
                                                     const std::string& prefix) {
  return members_.snapshot()->ranked(placement_key_of_listing(identity.origin, prefix), 1).front().client;
}

}  // namespace feedline::cluster
