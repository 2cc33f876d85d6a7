#pragma once

#include <memory>

#include "base/async_mutex.h"
#include "base/result.h"
#include "sources/retry/congestion_control.h"

namespace feedline {

/// Keeps the large uploads of a source within its upload window, however many callers send them. Each caller
/// keeps to the window by itself, but doesn't know of the others. Thread-safe.
class UploadAdmission {
 public:
  struct Leave {
    void operator()(UploadAdmission* admission) const { admission->leave(); }
  };
  using Slot = std::unique_ptr<UploadAdmission, Leave>;

  explicit UploadAdmission(const CongestionControl& congestion) : congestion_(congestion) {}

  /// Waits for room in the window, which the result holds. A small request needs none, so that it never waits
  /// behind the parts of a large file.
  Result<Slot> admit(std::uint64_t bytes, const Cancel& cancel);

 private:
  void leave();

  const CongestionControl& congestion_;
  AsyncMutex first_in_line_;
  Mutex mutex_;
  ConditionVariable slot_freed_;
  unsigned weight_ FL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline
