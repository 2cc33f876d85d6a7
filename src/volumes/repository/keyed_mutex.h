#pragma once

#include <memory>
#include <set>
#include <string>

#include "base/cancel.h"
#include "base/mutex.h"
#include "base/result.h"

namespace feedline::volume {

/// Locks that have names. Thread-safe, and must outlive its turns.
class KeyedMutex {
 public:
  /// Ends when it is destroyed.
  using Guard = std::shared_ptr<void>;

  Result<Guard> acquire(const std::string& name, const Cancel& cancel) {
    MutexLock lock(mutex_);
    if (!wait_for(ended_, lock, cancel, [&] { return !taken_.contains(name); })) {
      return cancelled();
    }
    taken_.insert(name);
    return Guard(this, [name](KeyedMutex* self) {
      const MutexLock ending(self->mutex_);
      self->taken_.erase(name);
      self->ended_.notify_all();
    });
  }

 private:
  Mutex mutex_;
  std::condition_variable ended_;
  std::set<std::string> taken_;  // Guarded by mutex_.
};

}  // namespace feedline::volume
