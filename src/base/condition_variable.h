#pragma once

#include <atomic>
#include <mutex>

#include "base/clock.h"
#include "base/mutex.h"

namespace feedline {

/// Like std::condition_variable, but a fiber that waits is suspended, and holds no thread. Waiters are woken
/// in the order in which they came. `ready` is called with the lock held.
class ConditionVariable {
 public:
  using Lock = std::unique_lock<Mutex>;

  ConditionVariable() = default;
  ConditionVariable(ConditionVariable&&) = delete;

  void notify_one() { notify(false); }
  void notify_all() { notify(true); }

  /// Waits for one notification, and returns false if `deadline` comes first.
  bool wait_until(Lock& lock, Instant deadline);
  bool wait_for(Lock& lock, Duration timeout) { return wait_until(lock, SteadyClock::now() + timeout); }

  /// These return the last result of `ready`.
  bool wait_until(Lock& lock, Instant deadline, auto&& ready) FL_NO_THREAD_SAFETY_ANALYSIS {
    while (!ready()) {
      if (!wait_until(lock, deadline)) {
        return ready();
      }
    }
    return true;
  }
  bool wait_for(Lock& lock, Duration timeout, auto&& ready) {
    return wait_until(lock, SteadyClock::now() + timeout, ready);
  }
  void wait(Lock& lock, auto&& ready) { wait_until(lock, Instant::max(), ready); }

 private:
  struct Entry;

  void notify(bool all);
  void unlink(Entry& entry);

  // Guards the list. It is no Mutex, since the caller's count of held mutexes must not include it.
  std::mutex list_mutex_;
  std::atomic<Entry*> first_ = nullptr;
  Entry* last_ = nullptr;
};

}  // namespace feedline
