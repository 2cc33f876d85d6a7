#pragma once

#include "volumes/repository/open_version.h"
#include "volumes/types/job_progress.h"

namespace feedline::volume {

/// Completes this machine's copy of a version, checking each piece that arrives. Pieces of the `complete`
/// versions are assumed to be present. Any other piece on the disk is checked, and is not fetched again if it
/// is intact. Returns the bytes fetched. Nothing else may change the copy meanwhile.
Result<std::uint64_t> download_version(const OpenVersion& opened, std::span<const IndexPtr> complete,
                                       DiskQuota& quota, JobProgress& progress, const Cancel& cancel);

}  // namespace feedline::volume
