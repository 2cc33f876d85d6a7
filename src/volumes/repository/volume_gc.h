// Frees what nothing uses, while other machines may be publishing and mounting.
//
// Only what was listed first can go. A build has a hold before it writes anything, and lets go of it after it
// has published, so it shows in the holds or in the versions, which are listed next. An index that neither
// names is removed unless it is open. Then the bytes go that no index needs.
#pragma once

#include <set>

#include "volumes/repository/open_version.h"

namespace feedline::volume {

struct GcResult {
  bool is_empty = false;     ///< Nothing is left of the volume.
  bool has_mounted = false;  ///< Some of it is left only for a mount.
};

using OpenIndex = std::function<Result<std::shared_ptr<const VolumeIndex>>(BuildId build)>;

/// `mounted` are the indexes of which this machine has a copy open.
Result<GcResult> collect_garbage(const VolumeStorage& storage, const std::set<BuildId>& mounted,
                                 const OpenIndex& open, const Cancel& cancel);

}  // namespace feedline::volume
