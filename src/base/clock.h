#pragma once

#include <bits/chrono.h>  // <chrono> without its formatting, which takes a second to compile.

#include <algorithm>
#include <cstdint>
#include <ctime>

namespace feedline {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

using Duration = std::chrono::nanoseconds;

/// For intervals within one process.
using SteadyClock = std::chrono::steady_clock;
using Instant = SteadyClock::time_point;

/// For times that are stored.
using WallClock = std::chrono::system_clock;
using WallTime = WallClock::time_point;

/// Stands for "never", and can still be added to a time without overflow.
inline constexpr Duration kForever = std::chrono::years(100);

/// The time, for policies that depend on it, such as expiry and congestion control. Tests replace it with a
/// clock that they advance. Waits always use the real time. Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;
  [[nodiscard]] virtual Instant now() const { return SteadyClock::now(); }
  [[nodiscard]] virtual WallTime wall_now() const { return WallClock::now(); }
};

inline const Clock& real_clock() {
  static const Clock clock;
  return clock;
}

inline timespec as_timespec(WallTime time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time.time_since_epoch());
  return {.tv_sec = seconds.count(), .tv_nsec = (time.time_since_epoch() - seconds).count()};
}

/// What lies more than two centuries from 1970 is brought to that limit.
inline WallTime from_timespec(const timespec& time) {
  constexpr std::int64_t kLimit = std::chrono::duration_cast<std::chrono::seconds>(2 * kForever).count();
  return WallTime(std::chrono::seconds(std::clamp<std::int64_t>(time.tv_sec, -kLimit, kLimit)) +
                  Duration(time.tv_nsec));
}

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace feedline
