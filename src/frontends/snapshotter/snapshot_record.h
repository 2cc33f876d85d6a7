#pragma once

#include <map>

#include "images/images.h"

namespace feedline::snapshotter {

/// The values are containerd's.
enum class SnapshotKind : std::uint8_t { view = 1, active, committed };

using Labels = std::map<std::string, std::string>;

struct SnapshotRecord {
  std::string name;
  std::string parent;
  SnapshotKind kind = SnapshotKind::active;
  WallTime created;
  WallTime updated;
  Labels labels;
  std::optional<image::LocalLayer> layer;  ///< Set if the snapshot is a preloaded layer.
};

std::string encode_snapshot(const SnapshotRecord& snapshot);
Result<SnapshotRecord> decode_snapshot(std::string_view bytes);

/// `filter` is in containerd's language: conditions such as `labels."a.b"==c`, with commas between them.
Result<bool> matches(const SnapshotRecord& snapshot, std::string_view filter);

}  // namespace feedline::snapshotter
