#pragma once

#include "base/mutex.h"
#include "control/control_messages.h"

namespace feedline {

/// The volumes that the kernel serves for this daemon. They outlive it, so a file tells the next one of them.
/// Thread-safe.
class ErofsMounts {
 public:
  ErofsMounts(std::string file, bool from_files);

  /// The folder exists.
  Result<> add(const Mount& mount);

  /// Without those that have been unmounted, by us or by anyone.
  std::vector<Mount> all();

 private:
  Result<> save();  ///< Needs mutex_.

  const std::string file_;
  const bool from_files_;
  Mutex mutex_;
  std::vector<Mount> mounts_;  // Guarded by mutex_.
};

}  // namespace feedline
