#include "cluster/data/fan_out.h"

#include <map>

#include "support/scratch.h"

namespace feedline::cluster {
namespace {

TEST(FanOut, RefersEachRequesterToAnEarlierOneThatServesAtMostTwo) {
  for (const FanOut::TreeRoot top : {FanOut::TreeRoot::owner, FanOut::TreeRoot::first_requester}) {
    FanOut fan_out;
    std::map<MemberId, unsigned> served;
    for (MemberId requester = 1; requester <= 100; ++requester) {
      const MemberId holder = fan_out.refer("group", requester, top, {});
      EXPECT_LT(holder, requester);
      EXPECT_LE(++served[holder], 2);
      EXPECT_EQ(fan_out.refer("group", requester, top, {}), holder);
    }
    EXPECT_EQ(served[0], top == FanOut::TreeRoot::owner ? 2 : 1);
    EXPECT_EQ(fan_out.refer("group", 101, top, Instant(1min)), 0);
  }
}

}  // namespace
}  // namespace feedline::cluster
