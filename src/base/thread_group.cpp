#include "base/thread_group.h"

#include <sched.h>

#include <condition_variable>
#include <system_error>

#include "base/fiber.h"
#include "base/log.h"

namespace feedline {

bool ThreadGroup::spawn(std::move_only_function<void()> work) {
  const MutexLock lock(mutex_);
  threads_.remove_if([](const OwnedThread& owned) { return owned.finished.load(); });
  OwnedThread& owned = threads_.emplace_back();
  try {
    owned.thread = std::jthread([&owned, work = std::move(work)]() mutable {
      work();
      work = nullptr;
      owned.finished = true;
    });
  } catch (const std::system_error& error) {
    threads_.pop_back();
    log::warning("cannot start a thread: {}", error.what());
    return false;
  }
  return true;
}

void ThreadGroup::join() {
  for (;;) {
    std::list<OwnedThread> joining;
    MutexLock lock(mutex_);  // Released before the join, since those threads may still spawn.
    if (threads_.empty()) {
      return;
    }
    joining.swap(threads_);
    lock.unlock();
    const BlockingCall blocking;
  }
}

Result<> parallel_for(std::size_t count, std::size_t concurrency,
                      const std::function<Result<>(std::size_t index)>& work) {
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  Result<> result;
  const auto run_remaining = [&] {
    for (std::size_t index = next++; index < count && !failed; index = next++) {
      if (Result<> done = work(index); !done && !failed.exchange(true)) {
        result = std::move(done);
      }
    }
  };
  ThreadGroup others;
  for (std::size_t started = 1; started < std::min(count, concurrency); ++started) {
    others.spawn(run_remaining);
  }
  run_remaining();
  others.join();
  return result;
}

unsigned usable_cores() {
  cpu_set_t allowed{};
  const bool is_known = ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  return std::max(is_known ? static_cast<unsigned>(CPU_COUNT(&allowed)) : std::thread::hardware_concurrency(),
                  1U);
}

void wake_without_preempting() {
  const sched_param no_priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &no_priority);
}

PeriodicTask::PeriodicTask(Duration interval, std::function<void()> task)
    : thread_([interval, task = std::move(task)](const std::stop_token& stop) {
        Mutex mutex;
        std::condition_variable_any stopped;
        MutexLock lock(mutex);
        while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
          task();
        }
      }) {}

}  // namespace feedline
