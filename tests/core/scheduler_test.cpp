#include "core/scheduler.h"

#include <gtest/gtest.h>

#include <latch>

namespace feedline {
namespace {

class SchedulerTest : public testing::Test {
 public:
  ~SchedulerTest() override {
    unblock();
    scheduler.stop();
  }

  /// Starts a job that occupies `weight` of the window until `unblock`.
  void block(unsigned weight) {
    ASSERT_TRUE(scheduler.try_submit(Priority::prefetch, weight, [this] {
      blocked.count_down();
      unblocked.wait(false);
    }));
    blocked.wait();
  }

  void unblock() {
    unblocked = true;
    unblocked.notify_all();
  }

  /// Returns how many jobs the queue took.
  int fill_queue(Priority priority) {
    int accepted = 0;
    while (scheduler.try_submit(priority, 1, [this] { ++jobs_run; })) {
      ++accepted;
    }
    return accepted;
  }

  std::latch blocked{1};
  std::atomic<bool> unblocked = false;
  std::atomic<int> jobs_run = 0;
  std::atomic<unsigned> window = 1;
  Scheduler scheduler{[this] { return window.load(); }};
};

TEST_F(SchedulerTest, JobsStartByPriorityAndThenInOrder) {
  block(1);
  std::string order;
  for (const auto& [priority, name] :
       {std::pair(Priority::prefetch, 'e'), std::pair(Priority::readahead, 'c'),
        std::pair(Priority::requested, 'a'), std::pair(Priority::readahead, 'd'),
        std::pair(Priority::requested, 'b')}) {
    ASSERT_TRUE(scheduler.try_submit(priority, 1, [&order, name] { order += name; }));
  }
  unblock();
  scheduler.stop();
  EXPECT_EQ(order, "abcde");
}

TEST_F(SchedulerTest, OnlyAReadersJobExceedsTheWindow) {
  window = 8;
  block(8);
  std::latch reader_served(1);
  ASSERT_TRUE(scheduler.try_submit(Priority::requested, 1, [this] { ++jobs_run; }));
  ASSERT_TRUE(scheduler.try_submit(Priority::reader, 1, [&] { reader_served.count_down(); }));
  reader_served.wait();
  EXPECT_EQ(jobs_run, 0);
  unblock();
  scheduler.stop();
  EXPECT_EQ(jobs_run, 1);
}

TEST_F(SchedulerTest, JobsThatFitTheWindowRunConcurrently) {
  window = 4;
  std::latch all_running(5);
  for (int job = 0; job < 4; ++job) {
    ASSERT_TRUE(scheduler.try_submit(Priority::prefetch, 1, [&] { all_running.arrive_and_wait(); }));
  }
  all_running.arrive_and_wait();
  scheduler.stop();
}

TEST_F(SchedulerTest, EachPriorityHasABoundedQueueAndAcceptedJobsRunDespiteAStop) {
  block(1);
  EXPECT_EQ(fill_queue(Priority::prefetch), 512);
  EXPECT_EQ(fill_queue(Priority::readahead), 512);
  unblock();
  scheduler.stop();
  EXPECT_EQ(jobs_run, 1024);
  EXPECT_TRUE(scheduler.stopping()());
  EXPECT_EQ(fill_queue(Priority::reader), 0);
}

TEST_F(SchedulerTest, SubmitWaitsForRoomUnlessCancelled) {
  block(1);
  const int queued = fill_queue(Priority::prefetch);
  EXPECT_FALSE(scheduler.submit(Priority::prefetch, 1, [this] { ++jobs_run; }, [] { return true; }));
  const Cancel unblock_while_waiting = [this] {
    unblock();
    return false;
  };
  EXPECT_TRUE(scheduler.submit(Priority::prefetch, 1, [this] { ++jobs_run; }, unblock_while_waiting));
  scheduler.stop();
  EXPECT_EQ(jobs_run, queued + 1);
}

}  // namespace
}  // namespace feedline
