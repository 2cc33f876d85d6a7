#pragma once

#include "view/cache.h"

namespace feedline::volume {

/// Counts the volumes in the cache's folder against its size, as bytes that are never evicted. Thread-safe.
class DiskQuota {
 public:
  DiskQuota(Cache& cache, std::string folder) : cache_(cache), folder_(std::move(folder)) { recount(); }

  /// Refuses what can't fit.
  Result<> check(std::uint64_t bytes);

  /// Also makes room.
  Result<> reserve(std::uint64_t bytes);

  /// Counts anew what is on the disk.
  void recount() { cache_.counters().volume_bytes = disk_bytes_beneath(folder_); }

 private:
  Cache& cache_;
  const std::string folder_;
};

}  // namespace feedline::volume
