#include "base/thread_group.h"

#include <sched.h>

#include <system_error>

#include "base/log.h"
#include "base/mutex.h"

namespace feedline {

bool ThreadGroup::spawn(std::move_only_function<void()> work) {
  const MutexLock lock(mutex_);
  members_.remove_if([](const Member& member) { return member.finished.load(); });
  Member& member = members_.emplace_back();
  try {
    member.thread = std::jthread([&member, work = std::move(work)]() mutable {
      work();
      work = nullptr;
      member.finished = true;
    });
  } catch (const std::system_error& error) {
    members_.pop_back();
    log::warning("cannot start a thread: {}", error.what());
    return false;
  }
  return true;
}

void ThreadGroup::join() {
  for (;;) {
    std::list<Member> leaving;
    const MutexLock lock(mutex_);  // Released first, so that those leaving may still spawn.
    if (members_.empty()) {
      return;
    }
    leaving.swap(members_);
  }
}

Result<> side_by_side(std::size_t count, std::size_t width,
                      const std::function<Result<>(std::size_t index)>& work) {
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  Result<> outcome;
  const auto take_turns = [&] {
    for (std::size_t index = next++; index < count && !failed; index = next++) {
      if (Result<> done = work(index); !done && !failed.exchange(true)) {
        outcome = std::move(done);
      }
    }
  };
  ThreadGroup others;
  for (std::size_t started = 1; started < std::min(count, width); ++started) {
    others.spawn(take_turns);
  }
  take_turns();
  others.join();
  return outcome;
}

void wake_without_preempting() {
  const sched_param no_priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &no_priority);
}

Ticker::Ticker(Duration interval, std::function<void()> chore)
    : thread_([interval, chore = std::move(chore)](const std::stop_token& stop) {
        Mutex mutex;
        std::condition_variable_any stopped;
        MutexLock lock(mutex);
        while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
          chore();
        }
      }) {}

}  // namespace feedline
