#pragma once

#include "volumes/repository/open_version.h"
#include "volumes/types/job_progress.h"

namespace feedline::volume {

/// Verifies versions by reading them from the repository itself. A pack that the last intact version also has
/// is not read again. Not thread-safe.
class VersionVerifier {
 public:
  /// The error names the files that are damaged.
  Result<> check(const OpenVersion& opened, JobProgress& progress, const Cancel& cancel);

 private:
  IndexPtr last_intact_;
};

}  // namespace feedline::volume
