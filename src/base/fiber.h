// Fibers let thousands of requests wait, each in plain blocking code, without a thread for each.
//
// A fiber runs until it waits in a ConditionVariable or in a function of this header. It is then suspended,
// and an event loop resumes it later, perhaps on another thread. So no `thread_local` or `errno` may be kept
// across a wait. All of these waits also work on a plain thread, and block it.
//
// The process has about one event loop for each core. They share no lock, and start when they are first
// needed.
#pragma once

#include <poll.h>

#include <functional>
#include <span>

#include "base/clock.h"
#include "base/condition_variable.h"

namespace feedline {

/// Owns fibers that come and go. Thread-safe.
class FiberGroup {
 public:
  using Work = std::move_only_function<void()>;

  FiberGroup() = default;
  FiberGroup(FiberGroup&&) = delete;
  ~FiberGroup() { join(); }

  // These three return false, and destroy `work`, if the system has no memory for another stack.

  /// Starts `work` on the event loop whose turn it is.
  bool spawn(Work work);

  /// Starts `work` on the caller's event loop, once the caller waits. No other thread has to wake up for it,
  /// and the data that the caller has touched is still in the processor's cache.
  bool spawn_on_this_loop(Work work);

  /// Runs `work` on the calling thread at once, and returns when it ends or first waits. It then goes on in
  /// an event loop. So work that needn't wait costs no switch of threads.
  bool start_here(Work work);

  /// Waits for every fiber, also for those that start meanwhile.
  void join();

 private:
  friend class Fiber;

  void on_fiber_end();

  std::atomic<std::size_t> fibers_ = 0;
  Mutex mutex_;
  ConditionVariable all_ended_;
};

/// Waits like poll(2), without filling in `revents`. Returns false if `deadline` has passed first. It may
/// return true too early. No two fibers may wait for one descriptor.
bool wait_for_descriptors(std::span<pollfd> descriptors, Instant deadline);

void sleep_until(Instant deadline);

/// Announces a system call that may block for long. The other fibers of this event loop go on in another
/// thread at once. Without the announcement, they do so after 10 to 20 ms.
class BlockingCall {
 public:
  BlockingCall();
  BlockingCall(BlockingCall&&) = delete;
};

}  // namespace feedline
