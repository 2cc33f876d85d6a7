#pragma once

#include <optional>

#include "base/cancel.h"
#include "base/mutex.h"

namespace feedline {

/// A value that one caller sets, once, and any number wait for. Thread-safe.
template <class T>
class Promise {
 public:
  void set_value(T value) {
    const MutexLock lock(mutex_);
    value_.emplace(std::move(value));
    value_set_.notify_all();  // Under the lock, since a waiter may destroy the promise once it has the value.
  }

  /// Nothing if cancelled first. `cancel` is also polled before the wait.
  std::optional<T> wait(const Cancel& cancel) {
    const bool cancelled = cancel();
    MutexLock lock(mutex_);
    if (!cancelled) {
      std::ignore =
          wait_for(value_set_, lock, cancel, [&] FL_REQUIRES(mutex_) { return value_.has_value(); });
    }
    return value_;
  }

  /// Nothing unless the value has been set.
  std::optional<T> peek() {
    const MutexLock lock(mutex_);
    return value_;
  }

 private:
  Mutex mutex_;
  ConditionVariable value_set_;
  std::optional<T> value_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
