#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.h"

namespace feedline {

class Fiber;

/// The fiber or thread that makes this object, as something that can sleep and be woken. ConditionVariable is
/// built on it.
class Waiter {
 public:
  Waiter();
  Waiter(Waiter&&) = delete;

  /// Returns at `deadline`, or once `wake` has been called, or earlier for no reason.
  void sleep_until(Instant deadline);

  /// Any thread may call it, if it ensures that this object outlives the call.
  void wake();

 private:
  Fiber* const fiber_;  // Null if the thread itself sleeps.
  std::atomic<std::uint32_t> is_woken_ = 0;
};

}  // namespace feedline
