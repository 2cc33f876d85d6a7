#include "sources/retry/congestion_control.h"

#include <gtest/gtest.h>

#include "support/fake_clock.h"

namespace feedline {
namespace {

class CongestionControlTest : public testing::Test {
 protected:
  void throttle(int count) {
    while (count-- > 0) {
      congestion.on_throttled();
    }
  }

  void respond(int count, Duration latency = 10ms) {
    while (count-- > 0) {
      congestion.on_response(latency);
    }
  }

  /// Spends the whole budget.
  int count_hedges() {
    int hedges = 0;
    while (hedges < 100 && congestion.should_hedge(1min)) {
      ++hedges;
    }
    return hedges;
  }

  FakeClock clock;
  CongestionControl congestion{{}, clock};
};

TEST_F(CongestionControlTest, OccasionalThrottlingLeavesTheWindowOpen) {
  for (int round = 0; round < 50; ++round) {
    throttle(1);
    respond(20);
    clock.advance(1s);
  }
  EXPECT_EQ(congestion.window(), 256U);
  EXPECT_EQ(congestion.throttles(), 50U);
  EXPECT_FALSE(congestion.is_throttled());
}

TEST_F(CongestionControlTest, SustainedThrottlingHalvesTheWindowOnceInTwoRoundTrips) {
  respond(1, 300ms);
  throttle(100);
  EXPECT_EQ(congestion.window(), 128U);
  clock.advance(599ms);
  throttle(100);
  EXPECT_EQ(congestion.window(), 128U);
  clock.advance(2ms);
  throttle(1);
  EXPECT_EQ(congestion.window(), 64U);
}

TEST_F(CongestionControlTest, TheWindowNeverCloses) {
  for (int round = 0; round < 20; ++round) {
    throttle(10);
    clock.advance(1s);
  }
  EXPECT_EQ(congestion.window(), 4U);
}

TEST_F(CongestionControlTest, ShowsAsThrottledForAFewSecondsAfterACut) {
  throttle(10);
  clock.advance(4s);
  EXPECT_TRUE(congestion.is_throttled());
  clock.advance(2s);
  EXPECT_FALSE(congestion.is_throttled());
}

TEST_F(CongestionControlTest, AnOutageCountsFromTheFirstSilentRequestAndEndsWithAResponse) {
  congestion.begin_call();
  congestion.on_request();
  clock.advance(CongestionControl::kOutageAfter);
  congestion.on_request();
  congestion.on_throttled();
  EXPECT_FALSE(congestion.in_outage());
  clock.advance(1ms);
  EXPECT_TRUE(congestion.in_outage());
  EXPECT_FALSE(congestion.in_outage(1min));
  congestion.on_untimed_response();
  EXPECT_FALSE(congestion.in_outage());
}

TEST_F(CongestionControlTest, AnOutageIsForgottenOnceNobodyCalls) {
  congestion.begin_call();
  congestion.on_request();
  clock.advance(1min);
  EXPECT_TRUE(congestion.in_outage());
  congestion.end_call();
  clock.advance(9s);
  EXPECT_TRUE(congestion.in_outage());
  clock.advance(2s);
  EXPECT_FALSE(congestion.in_outage());
  congestion.begin_call();
  EXPECT_FALSE(congestion.in_outage());
}

TEST_F(CongestionControlTest, HedgesOnlyARequestThatIsFarSlowerThanUsual) {
  respond(1, 100ms);
  EXPECT_FALSE(congestion.should_hedge(499ms));
  EXPECT_TRUE(congestion.should_hedge(500ms));

  // However fast the source is, there is a minimum delay.
  respond(1000, 1ms);
  EXPECT_FALSE(congestion.should_hedge(249ms));
  EXPECT_TRUE(congestion.should_hedge(250ms));
}

TEST_F(CongestionControlTest, ResponsesEarnALimitedBudgetOfHedges) {
  EXPECT_EQ(count_hedges(), 4);
  respond(110);
  EXPECT_EQ(count_hedges(), 2);
  respond(1000);
  EXPECT_EQ(count_hedges(), 8);
}

}  // namespace
}  // namespace feedline
