// The part of PeerFetcher that places the replicas of a preload.
#include <algorithm>

#include "cluster/data/peer_fetcher.h"

namespace feedline::cluster {
namespace {

/// A member that fails is down in the next round, and another member takes its rank.
constexpr int kReplicationRounds = 4;

using FetchStatus = Fetcher::FetchStatus;

}  // namespace

Result<FetchStatus> PeerFetcher::replicate_here(Fetcher& fetcher, const Object& object, ChunkRange range,
                                                const AdmissionOptions& admission,
                                                const PeerFetchOptions& options, const Cancel& cancel) {
  const FetchStatus result = FL_TRY(fetcher.fetch(
      object, range, {.admission = admission, .wait_for_others = true, .peer = options}, cancel));
  disk_cache_.mark_as_replica({.object = object,
                               .principal = identity_.principal,
                               .replicas = options.replicas,
                               .pinned_until = admission.pinned_until},
                              range.first);
  return result;
}

Result<std::optional<FetchStatus>> PeerFetcher::replicate_to(PeerClient& client, Fetcher& fetcher,
                                                             const Object& object, ChunkRange range,
                                                             const AdmissionOptions& admission,
                                                             PeerFetchOptions options, const Cancel& cancel) {
  Result<MaybeRefusal> refusal = request_replica(client, object, range, admission, options, cancel);
  if (refusal && *refusal && (*refusal)->reason != Refusal::Reason::cache_full) {
    // The peer could not fetch the chunks. Fetch them here, which also gives the error if the source refuses
    // everyone.
    FL_TRY(fetcher.fetch(object, range, {.allow_overflow = true, .wait_for_others = true}, cancel));
    options.holder = members_.self().id;
    options.is_authorized = true;
    refusal = request_replica(client, object, range, admission, options, cancel);
  }
  if (!refusal) {
    return cancel() ? cancelled() : Result<std::optional<FetchStatus>>();
  }
  return *refusal ? FetchStatus::no_room : FetchStatus::cached;
}

Result<FetchStatus> PeerFetcher::replicate(Fetcher& fetcher, const Object& object, ChunkRange range,
                                           const AdmissionOptions& admission, PeerFetchOptions options,
                                           const Cancel& cancel) {
  const unsigned replicas = options.replicas;
  options.first_asked = std::max(options.first_asked, PeerFetchOptions::FirstAsked::earlier_owners);
  options.is_replica = true;
  options.holder = disk_cache_.contains(object, range.first) ? members_.self().id : 0;
  for (int round = 0; round < kReplicationRounds; ++round) {
    // There is one spare target, so that the next in rank can stand in for a member that is full.
    const std::vector<Peer> targets =
        members_.snapshot()->ranked(placement_key_of(object, range.first), replicas + 1);
    std::size_t lacking = std::min<std::size_t>(replicas, targets.size());
    std::optional<FetchStatus> result;
    for (const Peer& target : targets) {
      if (target.client) {
        result = FL_TRY(replicate_to(*target.client, fetcher, object, range, admission, options, cancel));
      } else {
        result = FL_TRY(replicate_here(fetcher, object, range, admission, options, cancel));
      }
      if (!result) {
        break;
      }
      if (result == FetchStatus::cached && --lacking == 0) {
        return FetchStatus::cached;
      }
      options.holder = result == FetchStatus::cached ? target.id : options.holder;
    }
    if (result) {
      return FetchStatus::no_room;
    }
  }
  return fail(ErrorKind::unavailable,
              "the members that should keep it do not answer. `feedline status` shows them");
}

}  // namespace feedline::cluster
