#include "base/fiber.h"

#include <gtest/gtest.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <filesystem>

#include "base/async_mutex.h"
#include "base/promise.h"
#include "base/thread_group.h"
#include "os/fd.h"

namespace feedline {
namespace {

std::ptrdiff_t threads_of_this_process() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

void wait_until_true(const std::function<bool()>& condition) {
  const Cancel timeout = cancel_after(30s);
  while (!condition() && sleep_for(1ms, timeout)) {
  }
  ASSERT_TRUE(condition());
}

TEST(FiberTest, WaitingFibersHoldNoThreads) {
  constexpr int kFibers = 600;
  const std::ptrdiff_t before = threads_of_this_process();
  Promise<int> value;
  std::atomic<int> waiting = 0;
  std::atomic<int> sum = 0;
  FiberGroup fibers;
  for (int fiber = 0; fiber < kFibers; ++fiber) {
    ASSERT_TRUE(fibers.spawn([&] {
      ++waiting;
      sum += value.wait(never_cancel).value_or(0);
    }));
  }
  wait_until_true([&] { return waiting == kFibers; });
  EXPECT_LT(threads_of_this_process() - before, usable_cores() + (kFibers / 4));
  value.set_value(2);
  fibers.join();
  EXPECT_EQ(sum, 2 * kFibers);
}

TEST(FiberTest, WorkThatIsStartedHereStaysOnTheThreadUntilItWaits) {
  Promise<bool> go_on;
  std::vector<pid_t> threads;
  FiberGroup fibers;
  ASSERT_TRUE(fibers.start_here([&] {
    threads.push_back(::gettid());
    go_on.wait(never_cancel);
    threads.push_back(::gettid());
  }));
  EXPECT_EQ(threads, std::vector{::gettid()});
  go_on.set_value(true);
  fibers.join();
  EXPECT_NE(threads.at(1), ::gettid());
}

TEST(FiberTest, AFiberThatHoldsAMutexWaitsOnItsThread) {
  Mutex mutex;
  bool has_ended = false;
  FiberGroup fibers;
  fibers.start_here([&] {
    const MutexLock lock(mutex);
    sleep_until(SteadyClock::now() + 2ms);
    has_ended = true;
  });
  EXPECT_TRUE(has_ended);
}

TEST(FiberTest, ASystemCallThatBlocksHoldsUpNoOtherFiber) {
  const Fd event(::eventfd(0, EFD_CLOEXEC));
  FiberGroup fibers;
  eventfd_t value = 0;
  fibers.spawn([&] {
    fibers.spawn_on_this_loop([&] { ::eventfd_write(event.get(), 7); });
    ::eventfd_read(event.get(), &value);
  });
  fibers.join();
  EXPECT_EQ(value, 7U);
}

TEST(FiberTest, WaitsForADescriptorOrForTheDeadline) {
  const Fd event(::eventfd(0, EFD_CLOEXEC));
  std::atomic<int> step = 0;
  FiberGroup fibers;
  fibers.spawn([&] {
    std::array descriptors{pollfd{.fd = event.get(), .events = POLLIN}};
    while (wait_for_descriptors(descriptors, SteadyClock::now() + 2ms)) {
    }
    step = 1;
    step = wait_for_descriptors(descriptors, SteadyClock::now() + 1h) ? 2 : -1;
  });
  wait_until_true([&] { return step != 0; });
  ::eventfd_write(event.get(), 1);
  fibers.join();
  EXPECT_EQ(step, 2);
}

TEST(FiberTest, AnAsyncMutexExcludesFibersAndThreadsAcrossWaits) {
  AsyncMutex mutex;
  int counter = 0;
  const auto add = [&] {
    for (int round = 0; round < 5; ++round) {
      const std::scoped_lock lock(mutex);
      const int seen = counter;
      sleep_until(SteadyClock::now() + 50us);
      counter = seen + 1;
    }
  };
  FiberGroup fibers;
  ThreadGroup threads;
  for (int index = 0; index < 8; ++index) {
    fibers.spawn(add);
    fibers.start_here(add);
    threads.spawn(add);
  }
  fibers.join();
  threads.join();
  EXPECT_EQ(counter, 8 * 3 * 5);
}

TEST(FiberTest, AWaitForAnAsyncMutexCanBeCancelled) {
  AsyncMutex mutex;
  const std::scoped_lock lock(mutex);
  EXPECT_FALSE(mutex.lock([] { return true; }));
}

TEST(FiberTest, NoNotificationIsLostBetweenFibers) {
  constexpr int kTurns = 4000;
  Mutex mutex;
  ConditionVariable changed;
  int turn = 0;
  FiberGroup fibers;
  for (int player = 0; player < 4; ++player) {
    fibers.spawn([&, player] {
      MutexLock lock(mutex);
      for (int own = player; own < kTurns; own += 4) {
        changed.wait(lock, [&] { return turn == own; });
        ++turn;
        changed.notify_all();
      }
    });
  }
  fibers.join();
  EXPECT_EQ(turn, kTurns);
}

}  // namespace
}  // namespace feedline
