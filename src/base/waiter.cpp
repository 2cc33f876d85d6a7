#include "base/waiter.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/event_loop.h"

namespace feedline {

Waiter::Waiter() : fiber_(Fiber::suspendable()) {}

void Waiter::sleep_until(Instant deadline) {
  if (fiber_ != nullptr) {
    fiber_->suspend_until(deadline);
    return;
  }
  const BlockingCall blocking;
  const timespec until = as_timespec(WallTime(deadline.time_since_epoch()));
  ::syscall(SYS_futex, &is_woken_, FUTEX_WAIT_BITSET_PRIVATE, 0,
            deadline == Instant::max() ? nullptr : &until, nullptr, FUTEX_BITSET_MATCH_ANY);
}

void Waiter::wake() {
  if (fiber_ != nullptr) {
    fiber_->loop().wake(*fiber_);
    return;
  }
  is_woken_ = 1;
  ::syscall(SYS_futex, &is_woken_, FUTEX_WAKE_PRIVATE, 1);
}

}  // namespace feedline
