#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <thread>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/result.h"

namespace feedline {

/// Owns threads that come and go. Thread-safe.
class ThreadGroup {
 public:
  ThreadGroup() = default;
  ThreadGroup(ThreadGroup&&) = delete;
  ~ThreadGroup() { join(); }

  /// Returns false if the system can't create a thread.
  bool spawn(std::move_only_function<void()> work);

  /// Waits for every thread, also for those that start meanwhile.
  void join();

 private:
  struct OwnedThread {
    std::atomic<bool> finished = false;
    std::jthread thread;
  };

  Mutex mutex_;
  std::list<OwnedThread> threads_ FL_GUARDED_BY(mutex_);
};

/// Calls `work` for each index below `count`, on up to `concurrency` threads. After the first error no more
/// calls start, and that error is returned.
Result<> parallel_for(std::size_t count, std::size_t concurrency,
                      const std::function<Result<>(std::size_t index)>& work);

/// How many processors this process may run on.
unsigned usable_cores();

/// Gives this thread the SCHED_BATCH policy, so that it preempts no other thread when it wakes.
void wake_without_preempting();

/// Runs a task at intervals, on its own thread, until destroyed.
class PeriodicTask {
 public:
  PeriodicTask(Duration interval, std::function<void()> task);

 private:
  std::jthread thread_;
};

}  // namespace feedline
