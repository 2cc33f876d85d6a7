#pragma once

#include "disk_cache/disk_cache.h"

namespace feedline::volume {

/// Counts the volumes in the cache's folder against the cache's size, as bytes that are never evicted.
/// Thread-safe.
class DiskQuota {
 public:
  struct Dependencies {
    DiskCache& disk_cache;
    std::atomic<std::uint64_t>& used_bytes;  ///< The counter from which the disk cache learns this use.
    std::function<std::uint64_t()> available_bytes;  ///< What pins and volumes leave of the cache's size.
  };

  DiskQuota(std::string folder, Dependencies deps) : folder_(std::move(folder)), deps_(std::move(deps)) {
    recount();
  }

  /// Fails as `no_space` if `bytes` more can't fit.
  Result<> check(std::uint64_t bytes);

  /// Checks as above, evicts cached bytes to make room, and counts `bytes` as used.
  Result<> reserve(std::uint64_t bytes);

  /// Replaces the count by what is really on the disk.
  void recount() { deps_.used_bytes = disk_bytes_beneath(folder_); }

 private:
  const std::string folder_;
  const Dependencies deps_;
};

}  // namespace feedline::volume
