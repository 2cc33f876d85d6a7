// Garbage collection: frees a volume's unused data, while other machines may be building and mounting it.
//
// GC first lists the segments and indexes, and only those can be freed. A build adds a hold before it writes
// anything, and releases the hold after its version record exists. So every live build shows in the holds or
// in the versions, which are listed next. An index that neither refers to is removed unless it is open. Then
// the bytes that no remaining index needs are freed.
#pragma once

#include <set>

#include "volumes/repository/open_version.h"

namespace feedline::volume {

struct GcResult {
  bool is_empty = false;     ///< Nothing is left of the volume.
  bool has_mounted = false;  ///< Some data remains only because it is mounted.
};

using OpenIndex = std::function<Result<IndexPtr>(BuildId build)>;

/// `mounted` are the indexes of which this machine has a copy open.
Result<GcResult> collect_garbage(const VolumeStorage& storage, const std::set<BuildId>& mounted,
                                 const OpenIndex& open, const Cancel& cancel);

}  // namespace feedline::volume
