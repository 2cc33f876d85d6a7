#pragma once

#include "view/cache.h"

namespace feedline::volume {

/// Counts the volumes in the cache's folder against the cache's size, as bytes that are never evicted.
/// Thread-safe.
class DiskQuota {
 public:
  DiskQuota(Cache& cache, std::string folder) : cache_(cache), folder_(std::move(folder)) { recount(); }

  /// Fails as `no_space` if `bytes` more can't fit.
  Result<> check(std::uint64_t bytes);

  /// Checks as above, evicts cached bytes to make room, and counts `bytes` as used.
  Result<> reserve(std::uint64_t bytes);

  /// Replaces the count by what is really on the disk.
  void recount() { cache_.counters().volume_bytes = disk_bytes_beneath(folder_); }

 private:
  Cache& cache_;
  const std::string folder_;
};

}  // namespace feedline::volume
