#pragma once

#include <atomic>
#include <cstdint>
#include <map>

#include "base/clock.h"
#include "base/mutex.h"

namespace feedline {

/// Bytes, by the time until which they are pinned. Thread-safe.
class PinnedBytes {
 public:
  [[nodiscard]] std::uint64_t at(WallTime until) const;
  void set(WallTime until, std::uint64_t bytes);
  void assign(const std::map<WallTime, std::uint64_t>& pins);

  /// The bytes that are pinned now. It takes a lock only when a pin has just expired.
  [[nodiscard]] std::uint64_t total() const;

 private:
  void add_up() const FL_REQUIRES(mutex_);

  mutable Mutex mutex_;
  std::map<WallTime, std::uint64_t> pins_ FL_GUARDED_BY(mutex_);
  mutable WallTime added_up_at_ FL_GUARDED_BY(mutex_);  // total_ has the pins that end after this.
  mutable std::atomic<std::uint64_t> total_ = 0;
  mutable std::atomic<WallTime> next_expiry_ = WallTime::max();
};

}  // namespace feedline
