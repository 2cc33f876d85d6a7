#pragma once

#include "volumes/repository/open_version.h"
#include "volumes/types/job_progress.h"

namespace feedline::volume {

/// Makes the machine's copy of a version whole, and checks what arrives. The pieces of `whole` are taken to
/// be there. Any other that is on the disk is checked, and is not fetched again. Returns how much it fetched.
/// Nothing else may change that copy meanwhile.
Result<std::uint64_t> download_version(const OpenVersion& opened,
                                       std::span<const std::shared_ptr<const VolumeIndex>> whole,
                                       DiskQuota& quota, JobProgress& progress, const Cancel& cancel);

}  // namespace feedline::volume
