#pragma once

#include "base/units.h"
#include "disk_cache/disk_cache.h"

namespace feedline::writing {

/// How many bytes staging files could take if all that can be evicted went.
inline std::uint64_t staging_capacity(DiskCache& disk_cache) {
  const std::uint64_t usable = disk_cache.usable_bytes();
  return usable - std::min(usable, disk_cache.totals().pinned);
}

/// Whether `bytes` may be staged although the disk cache has refused to reserve them. It goes on refusing for
/// a while after the disk was full, and the disk itself may have room again.
inline bool may_stage_unreserved(DiskCache& disk_cache, std::uint64_t bytes) {
  // What other writers may have reserved and not yet written.
  constexpr std::uint64_t kMaxBytesBeingWritten = 64 * kMiB;
  return disk_cache.totals().used + bytes + kMaxBytesBeingWritten <= disk_cache.usable_bytes();
}

}  // namespace feedline::writing
