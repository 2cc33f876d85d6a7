#pragma once

#include "base/cancel.h"

namespace feedline {

/// A mutex that may be held across a wait or a request. A fiber that waits for it is suspended. It works with
/// std::unique_lock, and the thread-safety analysis doesn't check it.
class AsyncMutex {
 public:
  void lock() {
    MutexLock lock(mutex_);
    released_.wait(lock, [&] FL_REQUIRES(mutex_) { return !is_held_; });
    is_held_ = true;
  }

  /// Returns false if cancelled first.
  [[nodiscard]] bool lock(const Cancel& cancel) {
    MutexLock lock(mutex_);
    return wait_for(released_, lock, cancel,
                    [&] FL_REQUIRES(mutex_) { return !std::exchange(is_held_, true); });
  }

  [[nodiscard]] bool try_lock() {
    const MutexLock lock(mutex_);
    return !std::exchange(is_held_, true);
  }

  void unlock() {
    const MutexLock lock(mutex_);
    is_held_ = false;
    released_.notify_one();
  }

 private:
  Mutex mutex_;
  ConditionVariable released_;
  bool is_held_ FL_GUARDED_BY(mutex_) = false;
};

}  // namespace feedline
