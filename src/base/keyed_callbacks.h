#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"

namespace feedline {

/// Callbacks that are registered under a key, and run when that key is notified. Thread-safe, and must
/// outlive its registrations.
class KeyedCallbacks {
 public:
  /// Once the last copy is destroyed, the callback is not running and won't be called again.
  using Registration = std::shared_ptr<void>;

  /// `callback` runs under this object's lock, so it must not add or destroy a registration.
  [[nodiscard]] Registration add(std::string key, std::function<void()> callback) {
    MutexLock lock(mutex_);
    const auto added = callbacks_.emplace(std::move(key), std::move(callback));
    lock.unlock();
    return {this, [added](KeyedCallbacks* self) {
              const MutexLock erase_lock(self->mutex_);
              self->callbacks_.erase(added);
            }};
  }

  void notify(const std::string& key) {
    const MutexLock lock(mutex_);
    for (auto [next, end] = callbacks_.equal_range(key); next != end; ++next) {
      next->second();
    }
  }

 private:
  Mutex mutex_;
  std::multimap<std::string, std::function<void()>> callbacks_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
