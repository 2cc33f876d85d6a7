#include "cluster/data/peer_fetcher.h"

#include <algorithm>
#include <utility>

namespace feedline::cluster {
namespace {

/// After this many owners have failed in a row, fetching from the source is quicker.
constexpr std::size_t kMaxOwnersTried = 3;

/// How long a peer is avoided if its bytes arrive damaged even after it has verified them.
constexpr Duration kBanDuration = 1min;

/// If the owner is full, the next two in rank store the chunks, and the owner later looks for them there.
constexpr std::size_t kMaxReplicaTargets = 3;

/// Half of the requests that a member serves at once.
constexpr unsigned kMaxWindowPerPeer = 256;

using Reason = Refusal::Reason;

void accept_chunk(PeerFetch& fetch, Buffer bytes) {
  ++fetch.rest.first;
  --fetch.rest.count;
  fetch.on_chunk(std::move(bytes));
}

}  // namespace

PeerFetcher::PeerFetcher(MemberList& members, DiskCache& disk_cache, const Limits& limits,
                         const SourceIdentity& identity, Source& source)
    : members_(members),
      disk_cache_(disk_cache),
      identity_{.origin = identity.origin, .principal = identity.principal},
      source_(source),
      batcher_(identity_),
      // An owner responds at once if it has the chunks, and else after its own fetch. That varies too much to
      // shrink the window below its first size.
      window_(
          {.initial = limits.initial_window, .max = limits.max_window, .unloaded = limits.initial_window}),
      scheduler_([this] { return std::min(window_.size(), kMaxWindowPerPeer * peer_count_); }) {}

bool PeerFetcher::is_owner(const Object& object, std::uint64_t chunk) const {
  return !members_.snapshot()->ranked(placement_key_of(object, chunk), 1).front().client;
}

Result<bool> PeerFetcher::fetch_from_peers(PeerFetch& fetch) {
  const std::uint64_t bytes = fetch.object.bytes_in(fetch.rest.first, fetch.rest.count);
  RequestWindow::Request in_flight(window_, bytes);
  Result<bool> is_for_owner = ask_in_order(fetch);
  if (fetch.rest.count == 0) {
    in_flight.record_time(bytes);
  }
  return is_for_owner;
}

Result<bool> PeerFetcher::ask_in_order(PeerFetch& fetch) {
  const PlacementKey placement_key = placement_key_of(fetch.object, fetch.rest.first);
  const std::shared_ptr<const MemberList::Snapshot> snapshot = members_.snapshot();
  peer_count_ = std::max(static_cast<unsigned>(snapshot->peers.size()), 2U) - 1;
  if (const auto holder = fetch.options.holder != 0 ? members_.client_for(fetch.options.holder) : nullptr) {
    FL_TRY(request_chunks(*holder, fetch, MissPolicy::cached_only));
  }
  for (const Peer& owner : snapshot->ranked(placement_key, fetch.options.is_replica ? 0 : kMaxOwnersTried)) {
    if (!owner.client || fetch.rest.count == 0) {
      break;
    }
    if (FL_TRY(fetch_from_owner(owner, fetch))) {
      return true;
    }
    if (fetch.rest.count > 0 && owner.client->is_up()) {
      return false;  // The owner is too busy.
    }
  }
  if (fetch.rest.count == 0) {
    return false;
  }
  // No owner has the rest, so ask the members that may have stored it before.
  for (const Peer& earlier :
       snapshot->earlier_owners(placement_key, disk_cache_.is_nearly_full() ? kMaxReplicaTargets - 1 : 1)) {
    if (earlier.client && fetch.rest.count > 0) {
      FL_TRY(fetch_if_cached(earlier, fetch));
    }
  }
  return false;
}

Result<MaybeRefusal> PeerFetcher::fetch_from_owner(const Peer& owner, PeerFetch& fetch) {
  if (fetch.object.is_small()) {
    FL_TRY(fetch_if_cached(owner, fetch));
  }
  const auto refusal = FL_TRY(request_chunks(*owner.client, fetch, MissPolicy::fetch_or_refer));
  if (!refusal || refusal->reason != Reason::referred) {
    return refusal;
  }
  if (const std::shared_ptr<PeerClient> holder = members_.client_for(refusal->holder)) {
    FL_TRY(request_chunks(*holder, fetch, MissPolicy::wait_for_fetch));
  }
  return request_chunks(*owner.client, fetch, MissPolicy::always_fetch);
}

Result<MaybeRefusal> PeerFetcher::fetch_if_cached(const Peer& peer, PeerFetch& fetch) {
  if (fetch.object.is_small()) {
    ChunkResponse response =
        batcher_.get_if_cached(peer, wanted_chunks_of(fetch.object, fetch.rest, fetch.options.is_authorized));
    if (response.bytes) {
      accept_chunk(fetch, *std::move(response.bytes));
    } else if (response.refusal && response.refusal->reason != Reason::unauthorized) {
      return response.refusal;
    }
  }
  return request_chunks(*peer.client, fetch, MissPolicy::cached_only);
}

Result<MaybeRefusal> PeerFetcher::request_chunks(PeerClient& client, PeerFetch& fetch,
                                                 MissPolicy miss_policy) {
  const Object& object = fetch.object;
  // The request is repeated once if the bytes arrive damaged, and once if it needs authorization.
  for (bool must_verify = false; fetch.rest.count > 0 && client.is_up();) {
    GetChunks request{.reader = identity_,
                      .wants = {wanted_chunks_of(object, fetch.rest, fetch.options.is_authorized)},
                      .effort = miss_policy,
                      .asker = members_.self().id,
                      .spared = fetch.admission.protected_prefix,
                      .request = miss_policy >= MissPolicy::fetch_or_refer
                                     ? source_.presign(object.key, object.version, fetch.cancel)
                                     : std::nullopt,
                      .checks = must_verify};
    MaybeRefusal refusal;
    bool is_damaged = false;
    const PeerClient::Receiver receive = [&](PeerMessage message, Buffer raw) -> Result<> {
      ChunkResponse response;
      if (fetch.rest.count > 0) {
        response =
            check_chunk_response(std::move(message), std::move(raw), object.bytes_in(fetch.rest.first));
      }
      refusal = response.refusal;
      is_damaged = !response.bytes && !refusal;
      if (response.bytes) {
        accept_chunk(fetch, *std::move(response.bytes));
      }
      return is_damaged ? fail(ErrorKind::failed, "the bytes are damaged") : Result<>();
    };
    if (!client.call(std::move(request), receive, fetch.cancel) && fetch.cancel()) {
      return cancelled();
    }
    if (is_damaged && std::exchange(must_verify, true)) {
      client.set_down("it sends wrong bytes", kBanDuration);
    } else if (refusal && refusal->reason == Reason::unauthorized && !fetch.options.is_authorized) {
      FL_TRY(fetch.authorize());
      fetch.options.is_authorized = true;
    } else if (!is_damaged) {
      return refusal;
    }
  }
  return std::nullopt;
}

bool PeerFetcher::place_elsewhere(const Object& object, ChunkRange range, const AdmissionOptions& admission,
                                  const PeerFetchOptions& options, const Cancel& cancel) {
  const auto takes_replica = [&](const Peer& target) {
    if (target.client) {
      const auto refusal = request_replica(*target.client, object, range, admission, options, cancel);
      return refusal && !*refusal;
    }
    const bool is_here = disk_cache_.contains(object, object.clamped(range));
    if (is_here) {
      disk_cache_.mark_as_replica({.object = object}, range.first);
    }
    return is_here;
  };
  const PlacementKey placement_key = placement_key_of(object, range.first);
  return std::ranges::any_of(members_.snapshot()->ranked(placement_key, kMaxReplicaTargets), takes_replica);
}

void PeerFetcher::hand_over(const Object& object, ChunkRange range, const std::string& protected_prefix,
                            const Cancel& cancel) {
  place_elsewhere(object, range, {.protected_prefix = protected_prefix},
                  {.holder = members_.self().id, .is_authorized = true}, cancel);
}

Result<MaybeRefusal> PeerFetcher::request_replica(PeerClient& client, const Object& object, ChunkRange range,
                                                  const AdmissionOptions& admission,
                                                  const PeerFetchOptions& options, const Cancel& cancel) {
  const PutReplica request{.reader = identity_,
                           .want = wanted_chunks_of(object, object.clamped(range), options.is_authorized),
                           .request = source_.presign(object.key, object.version, cancel),
                           .holder = options.holder,
                           .replicas = options.replicas,
                           .pinned_until = admission.pinned_until,
                           .spared = admission.protected_prefix,
                           .even_busy = admission.may_evict_active};
  const PeerMessage response = FL_TRY(client.call_unary(request, cancel));
  const auto* refusal = std::get_if<Refusal>(&response);
  return refusal != nullptr ? std::optional(*refusal) : std::nullopt;
}

}  // namespace feedline::cluster
