#pragma once

#include <optional>

#include "base/clock.h"
#include "base/lru.h"
#include "base/mutex.h"

namespace feedline {

/// An Lru whose values count only up to an age. Thread-safe.
template <class Value>
class ExpiringMap {
 public:
  explicit ExpiringMap(std::uint64_t limit) : items_(limit) {}

  std::optional<Value> find(std::string_view key, Duration max_age = kForever) {
    const MutexLock lock(mutex_);
    const Item* item = items_.find(key);
    return item != nullptr && SteadyClock::now() - item->time < max_age ? std::optional(item->value)
                                                                        : std::nullopt;
  }

  void put(std::string key, Value value, std::uint64_t cost = 1) {
    const MutexLock lock(mutex_);
    items_.put(std::move(key), {.value = std::move(value), .time = SteadyClock::now()}, cost);
  }

  void erase(std::string_view key) {
    const MutexLock lock(mutex_);
    items_.erase(key);
  }

 private:
  struct Item {
    Value value;
    Instant time;
  };

  Mutex mutex_;
  Lru<Item> items_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
