#pragma once

#include "base/mutex.h"
#include "control/control_messages.h"

namespace feedline {

/// The volumes that the kernel serves through EROFS for this daemon. They outlive the daemon, so they are
/// recorded in a file for the next one. Thread-safe.
class ErofsMounts {
 public:
  /// `from_files` mounts straight from the files where the kernel can, without loop devices.
  ErofsMounts(std::string file, bool from_files);

  /// The mount's folder must exist.
  Result<> add(const Mount& mount);

  /// Leaves out, and forgets, the volumes that anyone has unmounted since.
  std::vector<Mount> all();

 private:
  Result<> save() FL_REQUIRES(mutex_);

  const std::string file_;
  const bool from_files_;
  Mutex mutex_;
  std::vector<Mount> mounts_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
