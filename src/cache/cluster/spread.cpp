#include <algorithm>

#include "cache/cluster/peer_reads.h"

namespace feedline::cluster {
namespace {

/// A member that fails is down in the next round, and another has its rank.
constexpr int kSpreadRounds = 4;

using Outcome = Fetcher::Outcome;

}  // namespace

Result<Outcome> PeerReads::replicate_here(Fetcher& fetcher, const Object& object, Run run, const Claim& claim,
                                          const PeerFetchOptions& options, const Cancel& cancel) {
  const Outcome outcome =
      FL_TRY(fetcher.fetch(object, run, {.claim = claim, .see_through = true, .peer = options}, cancel));
  store_.keep({.object = object,
               .principal = reader_.principal,
               .replicas = options.replicas,
               .pinned_until = claim.pinned_until},
              run.first);
  return outcome;
}

Result<std::optional<Outcome>> PeerReads::replicate_to(Link& link, Fetcher& fetcher, const Object& object,
                                                       Run run, const Claim& claim, PeerFetchOptions options,
                                                       const Cancel& cancel) {
  Result<std::optional<Refusal>> refusal = ask_to_keep(link, object, run, claim, options, cancel);
  if (refusal && *refusal && (*refusal)->reason != Refusal::Reason::no_room) {
    // Fetching it here also finds out what is wrong, if the source won't give it to anyone.
    FL_TRY(fetcher.fetch(object, run, {.may_pass = true, .see_through = true}, cancel));
    options.holder = roster_.self().id;
    options.is_authorized = true;
    refusal = ask_to_keep(link, object, run, claim, options, cancel);
  }
  if (!refusal) {
    return cancel() ? cancelled() : Result<std::optional<Outcome>>();
  }
  return *refusal ? Outcome::no_room : Outcome::stored;
}

Result<Outcome> PeerReads::replicate(Fetcher& fetcher, const Object& object, Run run, const Claim& claim,
                                     unsigned replicas, const Cancel& cancel) {
  PeerFetchOptions options{.is_replica = true,
                           .holder = store_.holds(object, run.first) ? roster_.self().id : 0,
                           .replicas = replicas};
  for (int round = 0; round < kSpreadRounds; ++round) {
    // One that is full is made up for by the next in rank.
    const std::vector<Peer> keepers = roster_.lineup()->ranked(place_of(object, run.first), replicas + 1);
    std::size_t lacking = std::min<std::size_t>(replicas, keepers.size());
    std::optional<Outcome> outcome;
    for (const Peer& keeper : keepers) {
      if (keeper.link) {
        outcome = FL_TRY(replicate_to(*keeper.link, fetcher, object, run, claim, options, cancel));
      } else {
        outcome = FL_TRY(replicate_here(fetcher, object, run, claim, options, cancel));
      }
      if (!outcome) {
        break;
      }
      if (outcome == Outcome::stored && --lacking == 0) {
        return Outcome::stored;
      }
      options.holder = outcome == Outcome::stored ? keeper.id : options.holder;
    }
    if (outcome) {
      return Outcome::no_room;
    }
  }
  return fail(ErrorKind::unavailable,
              "the members that should keep it do not answer. `feedline status` shows them");
}

std::uint64_t PeerReads::own_share(const Object& object, unsigned replicas) {
  const std::shared_ptr<const Roster::Lineup> lineup = roster_.lineup();
  std::uint64_t bytes = 0;
  for (std::uint64_t first = 0; first < object.chunks(); first += kGroupChunks) {
    const bool is_kept_here =
        std::ranges::contains(lineup->ranked(place_of(object, first), replicas), nullptr, &Peer::link);
    bytes += is_kept_here ? object.bytes_in(first, kGroupChunks) : 0;
  }
  return bytes;
}

}  // namespace feedline::cluster
