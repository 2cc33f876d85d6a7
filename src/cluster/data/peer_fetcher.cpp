#include "cluster/data/peer_fetcher.h"

#include <algorithm>
#include <utility>

#include "crypto/hash.h"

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

/// A reader may go through many small folders, so the members are told of a single folder only at this size.
constexpr std::uint64_t kObjectsOfASharedDataset = 256;

/// After this many reads in a row have been found at their owners, the next is expected there too.
constexpr unsigned kHitsOfAWarmCluster = 8;

/// How often a prefetch looks at who else is reading.
constexpr Duration kReadersRefresh = 50ms;

using Reason = Refusal::Reason;
using FirstAsked = PeerFetchOptions::FirstAsked;

void accept_chunk(PeerFetch& fetch, Buffer bytes) {
  ++fetch.rest.first;
  --fetch.rest.count;
  fetch.on_chunk(std::move(bytes));
}

}  // namespace

PeerFetcher::PeerFetcher(const Context& context, const SourceIdentity& identity, Source& source)
    : members_(context.members),
      directory_(context.directory),
      subscriptions_(context.subscriptions),
      disk_cache_(context.disk_cache),
      identity_{.origin = identity.origin, .principal = identity.principal, .tenant = identity.tenant},
      source_(source),
      batcher_(identity_, members_.self().id),
      // An owner responds at once if it has the chunks, and else after its own fetch. That varies too much to
      // shrink the window below its first size.
      window_({.initial = context.limits.initial_window,
               .max = context.limits.max_window,
               .unloaded = context.limits.initial_window}),
      scheduler_([this] { return std::min(window_.size(), kMaxWindowPerPeer * peer_count_); }) {}

bool PeerFetcher::is_owner(const Object& object, std::uint64_t chunk) const {
  return !members_.snapshot()->ranked_with_absent(placement_key_of(object, chunk), 1).front().client;
}

bool PeerFetcher::is_likely_at_owner(const Object& object) const {
  return hits_at_owners_ >= kHitsOfAWarmCluster && object.is_small() && !is_owner(object, 0);
}

Result<bool> PeerFetcher::fetch_from_peers(PeerFetch& fetch) {
  const std::uint64_t bytes = fetch.part.value_or(fetch.object.bytes_of(fetch.rest)).length;
  RequestWindow::Request in_flight(window_, bytes);
  Result<bool> is_for_owner = ask_in_order(fetch);
  if (fetch.rest.count == 0) {
    in_flight.record_time(bytes);
  }
  return is_for_owner;
}

Result<bool> PeerFetcher::ask_in_order(PeerFetch& fetch) {
  const PlacementKey placement_key = placement_key_of(fetch.object, fetch.rest.first);
  const std::shared_ptr<const MemberSnapshot> snapshot = members_.snapshot();
  const FirstAsked first_asked = fetch.options.first_asked;
  peer_count_ = std::max(static_cast<unsigned>(snapshot->up_count()), 2U) - 1;
  if (const Peer* holder = snapshot->find(fetch.options.holder); holder != nullptr && holder->client) {
    FL_TRY(request_chunks(*holder, fetch, MissPolicy::cached_only));
  }
  const std::vector<Peer> owners =
      snapshot->ranked(placement_key, first_asked <= FirstAsked::owner ? kMaxOwnersTried : 0);
  if (first_asked == FirstAsked::zone_owner && !owners.front().is_in_own_zone) {
    if (const Peer zone_owner = snapshot->zone_owner(placement_key); zone_owner.client) {
      FL_TRY(fetch_from_owner(zone_owner, fetch, MissPolicy::fetch_for_zone));
    }
  }
  for (const Peer& owner : owners) {
    if (!owner.client || fetch.rest.count == 0) {
      break;
    }
    if (FL_TRY(fetch_from_owner(owner, fetch, MissPolicy::fetch))) {
      return true;
    }
    if (fetch.rest.count > 0 && owner.client->is_up()) {
      return false;  // The owner is too busy.
    }
  }
  if (fetch.rest.count > 0 && first_asked != FirstAsked::source) {
    FL_TRY(ask_earlier_owners(*snapshot, placement_key, fetch));
  }
  return false;
}

/// A member that is full has given some of its share to the next in rank, so it always asks them.
Result<> PeerFetcher::ask_earlier_owners(const MemberSnapshot& snapshot, PlacementKey placement_key,
                                         PeerFetch& fetch) {
  const bool is_full = disk_cache_.is_nearly_full();
  if (fetch.object.is_small() && !is_full && !fetch.options.is_replica && !probes_.should_probe()) {
    return {};
  }
  for (const Peer& earlier : snapshot.earlier_owners(placement_key, is_full ? kMaxReplicaTargets - 1 : 1)) {
    if (earlier.client) {
      FL_TRY(request_chunks(earlier, fetch, MissPolicy::cached_only));
    }
  }
  probes_.record_probe(fetch.rest.count == 0);
  return {};
}

/// A referral names a member of the owner's zone, so it is of no use to a member of another.
Result<MaybeRefusal> PeerFetcher::fetch_from_owner(const Peer& owner, PeerFetch& fetch,
                                                   MissPolicy miss_policy) {
  const bool may_refer = owner.is_in_own_zone && !fetch.part;
  const auto is_referral = [](const MaybeRefusal& refusal) {
    return refusal && refusal->reason == Reason::referred;
  };
  MaybeRefusal refusal;
  // What is cached takes no presigned request, and must not queue behind fetches.
  if (fetch.object.is_small() || fetch.part) {
    refusal = FL_TRY(request_chunks(owner, fetch, MissPolicy::cached_only, may_refer));
    if (fetch.options.is_awaited) {
      const bool was_cached = fetch.rest.count == 0 || is_referral(refusal);
      hits_at_owners_ = was_cached ? std::min(hits_at_owners_ + 1, kHitsOfAWarmCluster) : 0;
    }
  }
  if (!is_referral(refusal)) {
    refusal = FL_TRY(request_chunks(owner, fetch, miss_policy, may_refer));
  }
  if (!is_referral(refusal)) {
    return refusal;
  }
  if (const std::shared_ptr<PeerClient> holder = members_.client_for(refusal->holder)) {
    FL_TRY(request_alone(*holder, fetch, MissPolicy::wait_for_fetch, false));
  }
  return request_chunks(owner, fetch, miss_policy);
}

Result<MaybeRefusal> PeerFetcher::request_chunks(const Peer& peer, PeerFetch& fetch, MissPolicy miss_policy,
                                                 bool may_refer) {
  // A reader's own fetch waits in no queue, so that it is quick and can be cancelled.
  if (fetch.rest.count > 0 && (fetch.object.is_small() || fetch.part) &&
      (miss_policy == MissPolicy::cached_only || !fetch.options.is_awaited)) {
    ChunkResponse response =
        batcher_.request(peer, miss_policy, want_of(fetch, miss_policy, may_refer), fetch.cancel);
    if (response.bytes) {
      accept_chunk(fetch, *std::move(response.bytes));
    } else if (response.refusal && response.refusal->reason != Reason::unauthorized) {
      return response.refusal;
    }
  }
  return request_alone(*peer.client, fetch, miss_policy, may_refer);
}

WantedChunks PeerFetcher::want_of(const PeerFetch& fetch, MissPolicy miss_policy, bool may_refer,
                                  bool may_presign) {
  WantedChunks want = wanted_chunks_of(fetch.object, fetch.rest, fetch.options.is_authorized);
  if (miss_policy >= MissPolicy::fetch) {
    if (may_presign) {
      want.request = source_.presign(want.key, want.version, fetch.cancel);
    }
    want.spared = fetch.admission.protected_prefix;
  }
  want.may_refer = may_refer;
  want.part = fetch.part;
  want.is_awaited = fetch.options.is_awaited;
  return want;
}

Result<MaybeRefusal> PeerFetcher::request_alone(PeerClient& client, PeerFetch& fetch, MissPolicy miss_policy,
                                                bool may_refer) {
  // The request is repeated once if the bytes arrive damaged, and once if it needs authorization.
  for (bool must_verify = false; fetch.rest.count > 0 && client.is_up();) {
    GetChunks request{.reader = identity_,
                      .wants = {want_of(fetch, miss_policy, may_refer)},
                      .effort = miss_policy,
                      .asker = members_.self().id,
                      .checks = must_verify};
    MaybeRefusal refusal;
    bool is_damaged = false;
    const PeerClient::Receiver receive = [&](PeerMessage message, Buffer raw) -> Result<> {
      ChunkResponse response;
      if (fetch.rest.count > 0) {
        const std::uint64_t size = fetch.part ? fetch.part->length : fetch.object.bytes_in(fetch.rest.first);
        response = check_chunk_response(std::move(message), std::move(raw), size);
      }
      refusal = response.refusal;
      is_damaged = !response.bytes && !refusal;
      if (response.bytes) {
        accept_chunk(fetch, *std::move(response.bytes));
      }
      return is_damaged ? fail(ErrorKind::failed, "the bytes are damaged") : Result<>();
    };
    const std::uint64_t wanted = fetch.rest.count;
    const Result<> called = client.call(std::move(request), receive, fetch.cancel);
    if (!called && fetch.cancel()) {
      return cancelled();
    }
    if (failed_as(called, ErrorKind::unavailable) && fetch.rest.count < wanted) {
      continue;  // The connection has broken. The next call shows whether the peer is down.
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

ChunkPeers::OwnerStatus PeerFetcher::prefetch_at_owner(const Object& object, ChunkRange range,
                                                       const AdmissionOptions& admission,
                                                       const Cancel& cancel) {
  const std::shared_ptr<const MemberSnapshot> snapshot = members_.snapshot();
  const Peer owner = snapshot->ranked(placement_key_of(object, range.first), 1).front();
  if (!owner.client) {
    return OwnerStatus::cannot_fetch;
  }
  peer_count_ = static_cast<unsigned>(snapshot->up_count()) - 1;
  const PeerFetch fetch{
      .object = object, .rest = object.clamped(range), .admission = admission, .cancel = cancel};
  const std::uint64_t bytes = object.bytes_of(fetch.rest).length;
  RequestWindow::Request in_flight(window_, bytes);
  const auto request = [&](bool presigns) {
    return batcher_.request(owner, MissPolicy::prefetch,
                            want_of(fetch, MissPolicy::prefetch, false, presigns), cancel);
  };
  // A presigned request is most of a want's cost, and is wasted on an owner that has the chunks.
  const bool presigns = !last_prefetch_was_cached_;
  ChunkResponse response = request(presigns);
  last_prefetch_was_cached_ = response.ack && response.ack->was_cached;
  if (!presigns && response.refusal && response.refusal->reason != Reason::cache_full) {
    response = request(true);
  }
  if (response.ack) {
    in_flight.record_time(bytes);
    return OwnerStatus::has_cached;
  }
  if (!response.refusal) {
    return OwnerStatus::has_failed;
  }
  return response.refusal->reason == Reason::cache_full ? OwnerStatus::is_full : OwnerStatus::cannot_fetch;
}

/// An object falls to the reader with the best rank for it, which is its owner whenever that is reading.
ChunkPeers::IsAssigned PeerFetcher::share_prefetch(const std::string& prefix, bool is_tree,
                                                   std::function<bool()> is_reading) {
  const std::uint64_t name =
      hash64(prefix, hash64(identity_.origin, hash64(identity_.principal, is_tree ? 1 : 0)));
  return [this, name, is_reading = std::move(is_reading), objects = is_tree ? kObjectsOfASharedDataset : 0,
          readers = MemberSnapshot(), refreshed = Instant()](const Object& object) mutable {
    const bool is_announced = ++objects >= kObjectsOfASharedDataset;
    if (objects == kObjectsOfASharedDataset || SteadyClock::now() - refreshed > kReadersRefresh) {
      if (is_announced) {
        subscriptions_.add_dataset(name, is_reading);
      }
      readers = members_.snapshot()->subset(directory_.readers_of(name));
      refreshed = SteadyClock::now();
    }
    return !readers.ranked(placement_key_of(object, 0), 1).front().client;
  };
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
  PutReplica request{.reader = identity_,
                     .want = wanted_chunks_of(object, object.clamped(range), options.is_authorized),
                     .holder = options.holder,
                     .replicas = options.replicas,
                     .pinned_until = admission.pinned_until,
                     .even_busy = admission.may_evict_active};
  request.want.request = source_.presign(object.key, object.version, cancel);
  request.want.spared = admission.protected_prefix;
  const PeerMessage response = FL_TRY(client.call_unary(request, cancel));
  const auto* refusal = std::get_if<Refusal>(&response);
  return refusal != nullptr ? std::optional(*refusal) : std::nullopt;
}

}  // namespace feedline::cluster
