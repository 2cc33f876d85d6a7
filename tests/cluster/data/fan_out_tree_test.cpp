#include "cluster/data/fan_out_tree.h"

#include <map>

#include "support/scratch.h"

namespace feedline::cluster {
namespace {

TEST(FanOutTree, RefersEachRequesterToAnEarlierOneThatServesAtMostTwo) {
  for (const FanOutTree::TreeRoot top :
       {FanOutTree::TreeRoot::owner, FanOutTree::TreeRoot::first_requester}) {
    FanOutTree fan_out;
    std::map<MemberId, unsigned> served;
    for (MemberId requester = 1; requester <= 100; ++requester) {
      const MemberId holder = fan_out.refer("group", requester, top, {});
      EXPECT_LT(holder, requester);
      EXPECT_LE(++served[holder], 2);
      EXPECT_EQ(fan_out.refer("group", requester, top, {}), holder);
    }
    EXPECT_EQ(served[0], top == FanOutTree::TreeRoot::owner ? 2 : 1);
    EXPECT_EQ(fan_out.refer("group", 101, top, Instant(1min)), 0);
  }
}

}  // namespace
}  // namespace feedline::cluster
