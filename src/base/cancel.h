#pragma once

#include <algorithm>
#include <functional>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/fiber.h"

namespace feedline {

/// Returns true once the caller no longer wants the result. Every call that can block for long takes one, and
/// polls it at least every kCancelPoll. It is a function and not a flag, because some causes have to be
/// looked up: whether a process was killed, or a client hung up. Any thread may call it.
using Cancel = std::function<bool()>;

/// Too short for a person to notice, and long enough that hundreds of waiters cost nothing.
inline constexpr Duration kCancelPoll = 50ms;

inline bool never_cancel() {
  return false;
}

/// A timeout: it cancels once `duration` has passed.
inline Cancel cancel_after(Duration duration) {
  return [deadline = SteadyClock::now() + duration] { return SteadyClock::now() > deadline; };
}

/// Waits until `ready`, and returns false if cancelled first. `cancel` is called with the lock released, and
/// `ready` with the lock held, which the thread-safety analysis cannot see.
template <class Predicate>
[[nodiscard]] bool wait_for(ConditionVariable& changed, ConditionVariable::Lock& lock, const Cancel& cancel,
                            Predicate ready) FL_NO_THREAD_SAFETY_ANALYSIS {
  Instant next_poll = SteadyClock::now() + kCancelPoll;
  while (!changed.wait_until(lock, next_poll, ready)) {
    lock.unlock();
    const bool stop = cancel();
    lock.lock();
    if (stop) {
      return false;
    }
    next_poll = SteadyClock::now() + kCancelPoll;
  }
  return true;
}

/// Sleeps, and returns false if cancelled first.
[[nodiscard]] inline bool sleep_for(Duration duration, const Cancel& cancel) {
  const Instant end = SteadyClock::now() + duration;
  while (!cancel()) {
    const Duration left = end - SteadyClock::now();
    if (left <= 0s) {
      return true;
    }
    sleep_until(SteadyClock::now() + std::min(left, kCancelPoll));
  }
  return false;
}

}  // namespace feedline
