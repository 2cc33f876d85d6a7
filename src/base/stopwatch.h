#pragma once

#include "base/clock.h"
#include "base/mutex.h"

namespace feedline {

/// Adds up the time in which at least one `Interval` exists, so overlapping intervals count once.
/// Thread-safe.
class Stopwatch {
 public:
  class Interval {
   public:
    explicit Interval(Stopwatch& watch) : watch_(watch) {
      const MutexLock lock(watch_.mutex_);
      if (watch_.running_++ == 0) {
        watch_.since_ = SteadyClock::now();
      }
    }
    Interval(Interval&&) = delete;
    ~Interval() {
      const MutexLock lock(watch_.mutex_);
      if (--watch_.running_ == 0) {
        watch_.accumulated_ += SteadyClock::now() - watch_.since_;
      }
    }

   private:
    Stopwatch& watch_;
  };

  [[nodiscard]] Duration elapsed() const {
    const MutexLock lock(mutex_);
    return accumulated_ + (running_ > 0 ? SteadyClock::now() - since_ : Duration());
  }

 private:
  mutable Mutex mutex_;
  unsigned running_ FL_GUARDED_BY(mutex_) = 0;
  Instant since_ FL_GUARDED_BY(mutex_);
  Duration accumulated_ FL_GUARDED_BY(mutex_) = 0s;
};

}  // namespace feedline
