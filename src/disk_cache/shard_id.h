#pragma once

#include <cstdint>

namespace feedline {

/// A set of the cache's disks, with a bit for each.
using DiskMask = std::uint64_t;
inline constexpr DiskMask kAllDisks = UINT64_MAX;
inline constexpr std::size_t kMaxDisks = 64;

inline DiskMask mask_of_disk(std::size_t disk) {
  return DiskMask{1} << disk;
}

/// Names a shard within one process. It is never stored.
struct ShardId {
  std::uint32_t disk = 0;
  std::uint32_t number = 0;

  [[nodiscard]] bool is_on(DiskMask disks) const { return (disks & mask_of_disk(disk)) != 0; }
  bool operator==(const ShardId&) const = default;
};

}  // namespace feedline
