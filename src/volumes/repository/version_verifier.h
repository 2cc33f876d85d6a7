#pragma once

#include "volumes/repository/open_version.h"
#include "volumes/types/job_progress.h"

namespace feedline::volume {

/// Reads versions from their store itself. What they share is read once. Not thread-safe.
class VersionVerifier {
 public:
  /// The error names the files that are damaged.
  Result<> check(const OpenVersion& opened, JobProgress& progress, const Cancel& cancel);

 private:
  std::shared_ptr<const VolumeIndex> last_intact_;  // It was intact.
};

}  // namespace feedline::volume
