#pragma once

#include "base/units.h"
#include "disk_cache/disk_cache.h"

namespace feedline::writing {

/// How many bytes staging files could take if all that can be evicted went.
inline std::uint64_t staging_capacity(DiskCache& disk_cache) {
  const std::uint64_t usable = disk_cache.usable_bytes();
  return usable - std::min(usable, disk_cache.totals().pinned);
}

/// Written bytes take the place of any cached ones.
inline DiskSpace::ReservationPtr reserve_for_staging(DiskCache& disk_cache, std::uint64_t bytes) {
  return disk_cache.reserve(bytes, {.may_evict_active = true, .is_staging = true});
}

/// Whether bytes that are staged from here on have to be spilled. The rest of the cache is then a buffer for
/// the requests in flight.
inline bool must_spill(DiskCache& disk_cache, std::uint64_t staged_bytes) {
  constexpr std::uint64_t kMaxBufferBytes = 4 * kGiB;
  const std::uint64_t capacity = staging_capacity(disk_cache);
  return staged_bytes + std::min(capacity / 2, kMaxBufferBytes) > capacity;
}

}  // namespace feedline::writing
