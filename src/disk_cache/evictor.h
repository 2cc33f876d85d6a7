#pragma once

#include "base/async_mutex.h"
#include "disk_cache/disk_set.h"
#include "disk_cache/disk_space.h"

namespace feedline {

/// Makes room in the disk cache, by having the shards evict what EvictionPolicy chooses. Thread-safe.
///
/// Nothing is evicted before the cache has been full. From then on a thread evicts idle bytes ahead of the
/// writers, for as long as they go on. A writer evicts by itself only if it finds no room all the same.
class Evictor {
 public:
  Evictor(DiskSet& disks, EvictionPolicy& policy, DiskSpace& space, const AnnouncedObjects& announced,
          TenantAccounts& tenants);
  Evictor(Evictor&&) = delete;
  ~Evictor() { is_stopping_ = true; }

  /// Returns null if there is not enough room after evicting what `admission` allows. It takes no lock if
  /// there is room.
  DiskSpace::ReservationPtr reserve(std::uint64_t bytes, const AdmissionOptions& admission);

  /// Evicts, in use or not, until `bytes` more would fit. Returns whether it has evicted anything.
  bool evict(std::uint64_t bytes);

 private:
  void request_headroom(const AdmissionOptions& admission);
  void evict_in_background();

  // These need evicting_. They try to make `bytes` more fit, and return how much they have evicted.
  std::uint64_t evict_for(std::uint64_t bytes, const AdmissionOptions& admission);
  std::uint64_t evict_for_copy(std::uint64_t bytes, const AdmissionOptions& admission);
  std::uint64_t evict_until_fit(std::uint64_t bytes, const EvictionPolicy::VictimFilter& filter,
                                const AdmissionOptions& admission);
  CacheShard::Eviction evict_victims(std::uint64_t bytes, const EvictionPolicy::VictimFilter& filter,
                                     const AnnouncedObjects* spared);
  CacheShard::Eviction evict_from_unit(const std::string& unit, std::uint64_t bytes, DiskMask disks,
                                       const AnnouncedObjects* spared);
  std::uint64_t evict_copies(CacheShard& shard, const std::string& prefix, std::uint64_t bytes);

  EvictionPolicy::VictimFilter filter_for(const AdmissionOptions& admission);
  [[nodiscard]] DiskMask disks_to_evict_from() const;

  DiskSet& disks_;
  EvictionPolicy& policy_;
  DiskSpace& space_;
  const AnnouncedObjects& announced_;
  TenantAccounts& tenants_;
  const std::uint64_t batch_bytes_;
  const std::uint64_t headroom_bytes_;

  // One caller evicts at a time, since each would otherwise free the same shortfall. It guards the next two.
  AsyncMutex evicting_;
  Instant next_copy_search_;
  std::size_t next_shard_with_copies_ = 0;

  std::atomic<Instant> full_until_;  // Until then, the cache counts as having been full.
  std::atomic<bool> has_request_ = false;
  Mutex request_mutex_;
  std::optional<AdmissionOptions> request_ FL_GUARDED_BY(request_mutex_);  // Of a writer that needs headroom.

  std::atomic<bool> is_stopping_ = false;
  PeriodicTask background_;
};

}  // namespace feedline
