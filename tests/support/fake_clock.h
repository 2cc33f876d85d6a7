#pragma once

#include <atomic>

#include "base/clock.h"

namespace feedline {

/// A clock that stands still until a test advances it. Thread-safe.
class FakeClock : public Clock {
 public:
  [[nodiscard]] Instant now() const override { return start_ + elapsed_.load(); }
  [[nodiscard]] WallTime wall_now() const override { return wall_start_ + elapsed_.load(); }

  /// Only one thread may advance it.
  void advance(Duration duration) { elapsed_ = elapsed_.load() + duration; }

 private:
  const Instant start_ = SteadyClock::now();
  const WallTime wall_start_ = WallClock::now();
  std::atomic<Duration> elapsed_ = Duration(0);
};

}  // namespace feedline
