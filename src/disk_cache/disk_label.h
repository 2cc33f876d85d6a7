// What a cache folder records about itself, in the file `disk`. docs/disk-formats.md has the layout.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace feedline {

/// An *epoch* is a number that grows whenever a disk joins the cache, or joins it again.
struct DiskLabel {
  std::uint64_t id = 0;
  std::uint64_t weight =
      0;  ///< The disk's room when it was last weighed. It gets objects in that proportion.

  /// The numbers of shards over which the disk's objects have been spread, added up. Each is a power of two,
  /// and the largest is the present one.
  std::uint64_t shard_counts = 0;

  /// The epoch from which the disk may have objects. With 0, it may have any object.
  std::uint64_t first_epoch = 0;

  /// The epoch since which the disk has taken its objects without a break.
  std::uint64_t unbroken_epoch = 0;

  std::vector<std::uint64_t> members;  ///< The IDs of the disks that took objects when this one last ran.

  bool operator==(const DiskLabel&) const = default;
};

/// Nothing if the label is missing or damaged. It fails if the label has another format.
Result<std::optional<DiskLabel>> read_disk_label(const std::string& folder);

/// The label is not synced, since losing it loses no object.
Result<> write_disk_label(const std::string& folder, const DiskLabel& label);

}  // namespace feedline
