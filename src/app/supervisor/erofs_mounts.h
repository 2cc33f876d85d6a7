#pragma once

#include "base/mutex.h"
#include "control/control_messages.h"

namespace feedline {

/// The volumes that the kernel serves through EROFS for this daemon. They outlive the daemon, so they are
/// recorded in a file for the next one. Thread-safe.
class ErofsMounts {
 public:
  ErofsMounts(std::string file, bool from_files);

  /// The mount's folder must exist.
  Result<> add(const Mount& mount);

  /// Leaves out, and forgets, the volumes that anyone has unmounted since.
  std::vector<Mount> all();

 private:
  Result<> save();  ///< Needs mutex_.

  const std::string file_;
  const bool from_files_;
  Mutex mutex_;
  std::vector<Mount> mounts_;  // Guarded by mutex_.
};

}  // namespace feedline
