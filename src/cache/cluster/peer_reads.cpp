#include "cache/cluster/peer_reads.h"

#include <algorithm>
#include <utility>

namespace feedline::cluster {
namespace {

/// After so many owners have failed in a row, the source is the quicker way.
constexpr std::size_t kMaxOwnersTried = 3;

/// For a member whose bytes arrive wrong even after it has checked them.
constexpr Duration kShunTime = 1min;

/// The next two in rank keep chunks in the stead of an owner that is full, which then looks for them there.
constexpr std::size_t kMaxKeepersTried = 3;

using Reason = Refusal::Reason;

void deliver(PeerFetch& fetch, std::string bytes) {
  ++fetch.rest.first;
  --fetch.rest.count;
  fetch.on_chunk(std::move(bytes));
}

}  // namespace

PeerReads::PeerReads(Roster& roster, Store& store, const Identity& identity, Source& source)
    : roster_(roster),
      store_(store),
      reader_{.origin = identity.origin, .principal = identity.principal},
      source_(source),
      batches_(reader_) {}

bool PeerReads::is_owner(const Object& object, std::uint64_t chunk) const {
  return !roster_.lineup()->ranked(place_of(object, chunk), 1).front().link;
}

Result<bool> PeerReads::fetch_from_peers(PeerFetch& fetch) {
  const Place place = place_of(fetch.object, fetch.rest.first);
  const std::shared_ptr<const Roster::Lineup> lineup = roster_.lineup();
  if (const std::shared_ptr<Link> holder =
          fetch.options.holder != 0 ? roster_.link_to(fetch.options.holder) : nullptr) {
    FL_TRY(ask(*holder, fetch, Effort::look));
  }
  for (const Peer& owner : lineup->ranked(place, fetch.options.is_replica ? 0 : kMaxOwnersTried)) {
    if (!owner.link || fetch.rest.count == 0) {
      break;
    }
    if (FL_TRY(ask_owner(owner, fetch))) {
      return true;
    }
    if (fetch.rest.count > 0 && owner.link->is_up()) {
      return false;  // It is too busy.
    }
  }
  if (fetch.rest.count == 0) {
    return false;
  }
  for (const Peer& earlier :
       lineup->earlier_owners(place, store_.is_nearly_full() ? kMaxKeepersTried - 1 : 1)) {
    if (earlier.link && fetch.rest.count > 0) {
      FL_TRY(look(earlier, fetch));
    }
  }
  return false;
}

Result<std::optional<Refusal>> PeerReads::ask_owner(const Peer& owner, PeerFetch& fetch) {
  if (fetch.object.is_small()) {
    FL_TRY(look(owner, fetch));
  }
  const std::optional<Refusal> refusal = FL_TRY(ask(*owner.link, fetch, Effort::fetch));
  if (!refusal || refusal->reason != Reason::referred) {
    return refusal;
  }
  if (const std::shared_ptr<Link> holder = roster_.link_to(refusal->holder)) {
    FL_TRY(ask(*holder, fetch, Effort::relay));
  }
  return ask(*owner.link, fetch, Effort::insist);
}

Result<std::optional<Refusal>> PeerReads::look(const Peer& peer, PeerFetch& fetch) {
  if (fetch.object.is_small()) {
    Arrival arrival = batches_.look(peer, want_of(fetch.object, fetch.rest, fetch.options.is_authorized));
    if (arrival.bytes) {
      deliver(fetch, *std::move(arrival.bytes));
    } else if (arrival.refusal && arrival.refusal->reason != Reason::unproven) {
      return arrival.refusal;
    }
  }
  return ask(*peer.link, fetch, Effort::look);
}

Result<std::optional<Refusal>> PeerReads::ask(Link& link, PeerFetch& fetch, Effort effort) {
  const Object& object = fetch.object;
  for (bool checks = false; fetch.rest.count > 0 && link.is_up();) {
    GetChunks question{.reader = reader_,
                       .wants = {want_of(object, fetch.rest, fetch.options.is_authorized)},
                       .effort = effort,
                       .asker = roster_.self().id,
                       .spared = fetch.claim.spared,
                       .request = effort >= Effort::fetch
                                      ? source_.presign(object.key, object.version, fetch.cancel)
                                      : std::nullopt,
                       .checks = checks};
    std::optional<Refusal> refusal;
    bool is_damaged = false;
    const Link::Receiver receive = [&](Message message, std::string raw) -> Result<> {
      Arrival arrival = fetch.rest.count > 0 ? arrival_of(std::move(message), std::move(raw),
                                                          object.bytes_in(fetch.rest.first))
                                             : Arrival();
      refusal = arrival.refusal;
      is_damaged = !arrival.bytes && !refusal;
      if (arrival.bytes) {
        deliver(fetch, *std::move(arrival.bytes));
      }
      return is_damaged ? fail(ErrorKind::failed, "the bytes are damaged") : Result<>();
    };
    if (!link.call(std::move(question), receive, fetch.cancel) && fetch.cancel()) {
      return cancelled();
    }
    if (is_damaged && std::exchange(checks, true)) {
      link.set_down("it sends wrong bytes", kShunTime);
    } else if (refusal && refusal->reason == Reason::unproven && !fetch.options.is_authorized) {
      FL_TRY(fetch.authorize());
      fetch.options.is_authorized = true;
    } else if (!is_damaged) {
      return refusal;
    }
  }
  return std::nullopt;
}

bool PeerReads::place_elsewhere(const Object& object, Run run, const Claim& claim,
                                const PeerFetchOptions& options, const Cancel& cancel) {
  return std::ranges::any_of(
      roster_.lineup()->ranked(place_of(object, run.first), kMaxKeepersTried), [&](const Peer& keeper) {
        if (!keeper.link) {
          const bool is_here = store_.holds(object, object.clamped(run));
          if (is_here) {
            store_.keep({.object = object}, run.first);
          }
          return is_here;
        }
        return ask_to_keep(*keeper.link, object, run, claim, options, cancel).transform(std::logical_not()) ==
               true;
      });
}

void PeerReads::hand_over(const Object& object, Run run, const std::string& spared, const Cancel& cancel) {
  place_elsewhere(object, run, {.spared = spared}, {.holder = roster_.self().id, .is_authorized = true},
                  cancel);
}

Result<std::optional<Refusal>> PeerReads::ask_to_keep(Link& link, const Object& object, Run run,
                                                      const Claim& claim, const PeerFetchOptions& options,
                                                      const Cancel& cancel) {
  const Message answer =
      FL_TRY(link.ask(Keep{.reader = reader_,
                           .want = want_of(object, object.clamped(run), options.is_authorized),
                           .request = source_.presign(object.key, object.version, cancel),
                           .holder = options.holder,
                           .replicas = options.replicas,
                           .pinned_until = claim.pinned_until,
                           .spared = claim.spared,
                           .even_busy = claim.even_busy},
                      cancel));
  const auto* refusal = std::get_if<Refusal>(&answer);
  return refusal != nullptr ? std::optional(*refusal) : std::nullopt;
}

}  // namespace feedline::cluster
