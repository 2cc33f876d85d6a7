#include "disk_cache/evictor.h"

#include "base/fiber.h"

namespace feedline {
namespace {

/// Eviction goes a little further than it must, so that it doesn't run for every write.
constexpr std::uint64_t kBatchShare = 128;
constexpr std::uint64_t kMaxBatchBytes = 32 * kMiB;

/// The background thread keeps that share free too, up to what a 400 Gbit/s link brings between two of its
/// runs.
constexpr Duration kEvictionInterval = 100ms;
constexpr std::uint64_t kMaxHeadroomBytes = 5 * kGiB;

/// The background thread stops once no writer has needed room for this long.
constexpr Duration kFullFor = 10s;

/// A replica is evicted to make room for a copy only after nobody in the cluster has read it for this long.
constexpr Duration kAbandonedAfter = 10min;

/// A full cache is asked for space at each read, so after a failed search for space, copies are refused for
/// this long.
constexpr Duration kCopySearchPause = 250ms;

/// A unit that is protected on some disks, and was not tried on the others, is a candidate again after this.
constexpr Duration kUntriedRecheck = 10s;

}  // namespace

Evictor::Evictor(DiskSet& disks, EvictionPolicy& policy, DiskSpace& space, const AnnouncedObjects& announced,
                 TenantAccounts& tenants)
    : disks_(disks),
      policy_(policy),
      space_(space),
      announced_(announced),
      tenants_(tenants),
      batch_bytes_(std::min(space.capacity() / kBatchShare, kMaxBatchBytes)),
      headroom_bytes_(std::min(space.capacity() / kBatchShare, kMaxHeadroomBytes)),
      background_(kEvictionInterval, [this] { evict_in_background(); }) {}

DiskSpace::ReservationPtr Evictor::reserve(std::uint64_t bytes, const AdmissionOptions& admission) {
  DiskSpace::ReservationPtr reservation = space_.try_reserve(bytes, admission);
  if (!reservation && bytes <= space_.usable_bytes()) {
    full_until_ = SteadyClock::now() + kFullFor;
    const std::unique_lock lock(evicting_);
    reservation = space_.try_reserve(bytes, admission);
    // Other writers may take the room that has just been made.
    for (bool has_evicted = true; !reservation && has_evicted;) {
      has_evicted = evict_for(bytes + batch_bytes_, admission) > 0;
      reservation = space_.try_reserve(bytes, admission);
    }
  }
  if (reservation) {
    request_headroom(admission);
  }
  return reservation;
}

bool Evictor::evict(std::uint64_t bytes) {
  const std::unique_lock lock(evicting_);
  return evict_for(bytes + batch_bytes_, {.may_evict_active = true}) > 0;
}

void Evictor::request_headroom(const AdmissionOptions& admission) {
  if (has_request_ || SteadyClock::now() > full_until_.load() || space_.shortfall(headroom_bytes_) == 0) {
    return;
  }
  const MutexLock lock(request_mutex_);
  request_ = admission;
  // Bytes that are in use go only when their room is really needed.
  request_->may_evict_active = false;
  request_->may_evict_announced = false;
  has_request_ = true;
}

void Evictor::evict_in_background() {
  policy_.prune();
  // Each batch releases the lock, so that a writer which finds no room waits for one batch at most.
  const auto evict_batch = [&](std::uint64_t wanted, const AdmissionOptions& admission) {
    const std::unique_lock lock(evicting_);
    const std::uint64_t missing = space_.shortfall(wanted);
    const std::uint64_t left_for_later = std::min(wanted, missing - std::min(missing, batch_bytes_));
    return !is_stopping_ && missing > 0 && evict_for(wanted - left_for_later, admission) > 0;
  };
  // The capacity is exceeded if it was lowered, or if the listing cache has grown.
  if (space_.excess() > 0) {
    evict_batch(0, {.may_evict_active = true});
  }
  MutexLock lock(request_mutex_);
  const std::optional<AdmissionOptions> request = std::exchange(request_, std::nullopt);
  lock.unlock();
  while (request && evict_batch(headroom_bytes_, *request)) {
    full_until_ = SteadyClock::now() + kFullFor;
  }
  has_request_ = false;
}

EvictionPolicy::VictimFilter Evictor::filter_for(const AdmissionOptions& admission) {
  return {.protected_prefix = admission.protected_prefix,
          .may_evict_active = admission.may_evict_active && !admission.is_copy,
          .disks = disks_to_evict_from(),
          .spares_tenants = true,
          .taker = admission.tenant,
          .donor = tenants_.donor_for(admission.tenant)};
}

DiskMask Evictor::disks_to_evict_from() const {
  return disks_.working_disks() & space_.disks_to_evict_from();
}

std::uint64_t Evictor::evict_for(std::uint64_t bytes, const AdmissionOptions& admission) {
  const std::span<CacheShard* const> shards = disks_.all_shards();
  // The policy has to know all units before it can name the oldest. That takes a moment only just after a
  // start.
  std::ranges::for_each(shards, &CacheShard::load_units);
  if (admission.is_copy) {
    return evict_for_copy(bytes, admission);
  }
  std::uint64_t freed = 0;
  ++next_shard_with_copies_;
  for (std::size_t tried = 0; tried < shards.size(); ++tried) {
    freed += evict_copies(*shards[(next_shard_with_copies_ + tried) % shards.size()], "", bytes);
  }
  EvictionPolicy::VictimFilter filter = filter_for(admission);
  freed += evict_until_fit(bytes, filter, admission);
  // Bytes that have nowhere else to go take any tenant's room at last. A quota bounds them.
  if (freed == 0 && filter.may_evict_active && (admission.is_staging || admission.tenant == nullptr) &&
      !tenants_.all().empty()) {
    filter.spares_tenants = false;
    freed = evict_until_fit(bytes, filter, admission);
  }
  return freed;
}

std::uint64_t Evictor::evict_for_copy(std::uint64_t bytes, const AdmissionOptions& admission) {
  if (SteadyClock::now() < next_copy_search_) {
    return 0;
  }
  std::uint64_t freed = 0;
  EvictionPolicy::VictimFilter filter = filter_for(admission);
  for (const std::string& unit : policy_.victims(filter)) {
    for (const ShardId shard : policy_.shards_of(unit)) {
      freed += evict_copies(disks_.shard(shard), unit, bytes);
    }
  }
  filter.unused_for = kAbandonedAfter;
  freed += evict_until_fit(bytes, filter, admission);
  if (space_.shortfall(bytes) > 0) {
    next_copy_search_ = SteadyClock::now() + kCopySearchPause;
  }
  return freed;
}

std::uint64_t Evictor::evict_copies(CacheShard& shard, const std::string& prefix, std::uint64_t bytes) {
  if (!shard.may_have_copies() || !shard.id().is_on(disks_to_evict_from())) {
    return 0;
  }
  const std::uint64_t missing = space_.shortfall(bytes);
  return missing > 0 ? shard.evict_copies(prefix, missing) : 0;
}

std::uint64_t Evictor::evict_until_fit(std::uint64_t bytes, const EvictionPolicy::VictimFilter& filter,
                                       const AdmissionOptions& admission) {
  const CacheShard::Eviction first = evict_victims(bytes, filter, &announced_);
  return first.bytes == 0 && first.has_spared && admission.may_evict_announced
             ? evict_victims(bytes, filter, nullptr).bytes
             : first.bytes;
}

CacheShard::Eviction Evictor::evict_victims(std::uint64_t bytes, const EvictionPolicy::VictimFilter& filter,
                                            const AnnouncedObjects* spared) {
  CacheShard::Eviction total;
  // A unit with spared objects stays a victim, so the loop ends when only such units are left.
  for (bool has_progressed = true; has_progressed && space_.shortfall(bytes) > 0;) {
    const std::vector<std::string> units = policy_.victims(filter);
    has_progressed = false;
    for (auto unit = units.begin(); unit != units.end() && space_.shortfall(bytes) > 0; ++unit) {
      const CacheShard::Eviction eviction = evict_from_unit(*unit, bytes, filter.disks, spared);
      total.bytes += eviction.bytes;
      total.has_spared = total.has_spared || eviction.has_spared;
      has_progressed = has_progressed || !eviction.has_spared;
    }
  }
  return total;
}

CacheShard::Eviction Evictor::evict_from_unit(const std::string& unit, std::uint64_t bytes, DiskMask disks,
                                              const AnnouncedObjects* spared) {
  const BlockingCall blocking;
  CacheShard::Eviction total;
  WallTime protected_until = WallTime::max();
  bool has_untried_shard = false;
  for (const ShardId shard : policy_.shards_of(unit)) {
    const std::uint64_t missing = space_.shortfall(bytes);
    if (missing == 0) {
      return total;
    }
    if (!shard.is_on(disks)) {
      has_untried_shard = true;
      continue;
    }
    const CacheShard::Eviction eviction = disks_.shard(shard).evict_from_unit(unit, missing, spared);
    total.bytes += eviction.bytes;
    if (eviction.has_spared) {
      total.has_spared = true;
    } else if (eviction.exhausted_until) {
      protected_until = std::min(protected_until, *eviction.exhausted_until);
    } else {
      return total;
    }
  }
  // What is left can't be evicted now, so the unit must not be chosen again at once.
  if (protected_until != WallTime::max() && !total.has_spared) {
    policy_.defer(unit, has_untried_shard ? std::min(protected_until, WallClock::now() + kUntriedRecheck)
                                          : protected_until);
  }
  return total;
}

}  // namespace feedline
