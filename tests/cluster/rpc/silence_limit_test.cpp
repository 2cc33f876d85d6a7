#include "cluster/rpc/silence_limit.h"

#include <gtest/gtest.h>

#include "support/fake_clock.h"

namespace feedline::cluster {
namespace {

TEST(SilenceLimit, FollowsTheSilencesOfLivingPeersAndRecovers) {
  FakeClock clock;
  SilenceLimit limit(clock);
  limit.record(2 * kHeartbeatInterval);
  EXPECT_EQ(limit.get(), kPeerTimeout);
  limit.record(2s);
  limit.record(1s);
  EXPECT_EQ(limit.get(), 6s);
  limit.record(1h);
  EXPECT_EQ(limit.get(), SilenceLimit::kMax);
  clock.advance(SilenceLimit::kRecoveryTime);
  EXPECT_EQ(limit.get(), kPeerTimeout);
}

}  // namespace
}  // namespace feedline::cluster
