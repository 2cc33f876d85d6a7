#include "core/request_window.h"

#include <gtest/gtest.h>

#include <list>

#include "base/units.h"
#include "support/fake_clock.h"

namespace feedline {
namespace {

class RequestWindowTest : public testing::Test {
 public:
  static constexpr unsigned kMax = 8192;

  /// Sends waves of requests over a path that carries `capacity` of them at full speed, and shares its
  /// throughput among more.
  void run(int waves, unsigned capacity, Duration latency = 20ms, unsigned wanted = kMax,
           std::uint64_t bytes = 50 * kKiB) {
    for (int wave = 0; wave < waves; ++wave) {
      std::list<RequestWindow::Request> requests;
      while (requests.size() < std::min(window.size() / request_weight(bytes), wanted)) {
        requests.emplace_back(window, bytes);
      }
      clock.advance(latency * std::max<std::size_t>(requests.size(), capacity) / capacity);
      for (; !requests.empty(); requests.pop_front()) {
        requests.front().record_time(bytes);
      }
      clock.advance(1us);
    }
  }

  FakeClock clock;
  RequestWindow window{{.initial = 256, .max = kMax}, clock};
};

TEST_F(RequestWindowTest, TriplesWhileThroughputGrowsUpToItsLimit) {
  run(1, 100'000);
  EXPECT_NEAR(window.size(), 768, 1);
  run(3, 100'000);
  EXPECT_EQ(window.size(), kMax);
}

TEST_F(RequestWindowTest, SettlesALittleAboveWhatThePathCarries) {
  run(20, 1000);
  EXPECT_NEAR(window.size(), 1667, 20);
}

TEST_F(RequestWindowTest, LargeRequestsCountAsSeveral) {
  run(20, 100, 100ms, kMax, 8 * kMiB);
  EXPECT_NEAR(window.size(), 167 * kLargeRequestWeight, 40);
}

TEST_F(RequestWindowTest, ShrinksWhenThePathNarrowsAndGrowsAgain) {
  run(10, 2000);
  run(20, 100);
  EXPECT_NEAR(window.size(), 167, 10);
  run(20, 2000);
  EXPECT_GT(window.size(), 2000U);
}

TEST_F(RequestWindowTest, RecoversWhenTheStoreBecomesSlowerAtAnyLoad) {
  run(10, 1000);
  run(30, 1000, 200ms);
  EXPECT_GT(window.size(), 1000U);
}

TEST_F(RequestWindowTest, StaysAsItIsWhileReadersAskForLittle) {
  run(50, 100'000, 20ms, 10);
  EXPECT_EQ(window.size(), 256U);
}

TEST_F(RequestWindowTest, AfterACutItGrowsSlowlyUntilTheThrottlingIsLongPast) {
  window.cut();
  EXPECT_EQ(window.size(), 128U);
  run(10, 100'000);
  EXPECT_NEAR(window.size(), 138, 1);
  clock.advance(11s);
  run(20, 100'000);
  EXPECT_EQ(window.size(), kMax);
}

}  // namespace
}  // namespace feedline
