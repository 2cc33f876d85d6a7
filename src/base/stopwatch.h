#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.h"

namespace feedline {

/// Adds up the time in which at least one `Interval` exists, so overlapping intervals count once.
/// Thread-safe, and takes no lock, since every read passes one.
class Stopwatch {
 public:
  class Interval {
   public:
    explicit Interval(Stopwatch& watch) : watch_(watch) {
      watch_.update([](std::uint64_t state) { return state + 1 - (intervals_in(state) == 0 ? now() : 0); });
    }
    Interval(Interval&&) = delete;
    ~Interval() {
      watch_.update([](std::uint64_t state) { return state - 1 + (intervals_in(state) == 1 ? now() : 0); });
    }

   private:
    Stopwatch& watch_;
  };

  [[nodiscard]] Duration elapsed() const {
    const std::uint64_t state = state_;
    return Duration((state + (intervals_in(state) > 0 ? now() : 0)) >> kCountBits << kTickBits);
  }

 private:
  // The state's low bits count the intervals. The high bits are the sum of the ends minus the sum of the
  // starts, in ticks of 16 microseconds, which last for nine years.
  static constexpr unsigned kCountBits = 20;
  static constexpr unsigned kTickBits = 14;

  static std::uint64_t intervals_in(std::uint64_t state) { return state % (std::uint64_t{1} << kCountBits); }
  static std::uint64_t now() {
    return static_cast<std::uint64_t>(SteadyClock::now().time_since_epoch().count()) >> kTickBits
                                                                                            << kCountBits;
  }

  void update(auto next) {
    for (std::uint64_t state = state_; !state_.compare_exchange_weak(state, next(state));) {
    }
  }

  std::atomic<std::uint64_t> state_ = 0;
};

}  // namespace feedline
