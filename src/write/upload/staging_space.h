#pragma once

#include "base/units.h"
#include "disk_cache/disk_cache.h"

namespace feedline::writing {

/// How many bytes staging files could take if all that can be evicted went. `tenant` may be null.
inline std::uint64_t staging_capacity(DiskCache& disk_cache, const TenantAccount* tenant = nullptr) {
  const std::uint64_t usable = disk_cache.usable_bytes();
  return std::min(usable - std::min(usable, disk_cache.totals().pinned),
                  tenant != nullptr ? tenant->staging_capacity() : usable);
}

/// Whether `is_tight` holds for the staged bytes and their capacity: those of the machine, or of the tenant.
inline bool is_staging_tight(DiskCache& disk_cache, std::uint64_t staged_bytes, const TenantAccount* tenant,
                             const auto& is_tight) {
  return is_tight(staged_bytes, staging_capacity(disk_cache)) ||
         (tenant != nullptr && is_tight(tenant->staged_bytes.load(), tenant->staging_capacity()));
}

inline bool exceeds_quota(const TenantAccount* tenant, std::uint64_t bytes) {
  return tenant != nullptr && tenant->staged_bytes + bytes > tenant->staging_capacity();
}

/// Written bytes take the place of any cached ones.
inline DiskSpace::ReservationPtr reserve_for_staging(DiskCache& disk_cache, std::uint64_t bytes,
                                                     TenantAccount* tenant = nullptr) {
  return exceeds_quota(tenant, bytes)
             ? nullptr
             : disk_cache.reserve(bytes, {.may_evict_active = true, .is_staging = true, .tenant = tenant});
}

/// Whether bytes that are staged from here on have to be spilled. The rest of the cache is then a buffer for
/// the requests in flight.
inline bool must_spill(DiskCache& disk_cache, std::uint64_t staged_bytes,
                       const TenantAccount* tenant = nullptr) {
  return is_staging_tight(disk_cache, staged_bytes, tenant, [](std::uint64_t staged, std::uint64_t capacity) {
    constexpr std::uint64_t kMaxBufferBytes = 4 * kGiB;
    return staged + std::min(capacity / 2, kMaxBufferBytes) > capacity;
  });
}

}  // namespace feedline::writing
