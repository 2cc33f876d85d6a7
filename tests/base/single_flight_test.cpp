#include "base/single_flight.h"

#include "base/thread_group.h"
#include "support/scratch.h"

namespace feedline {
namespace {

TEST(SingleFlight, OneCallerLeadsEachKeyAndTheOthersGetItsResult) {
  SingleFlight<int> flights;
  auto first = flights.join("a");
  const auto second = flights.join("a");
  ASSERT_TRUE(first.leader);
  EXPECT_FALSE(second.leader);
  EXPECT_TRUE(flights.join("b").leader);

  first.leader->set_result(7);
  EXPECT_EQ(second.pending->result.wait([] { return true; }), std::nullopt);
  first.leader.reset();
  EXPECT_EQ(second.pending->result.wait(never_cancel), 7);
  EXPECT_EQ(flights.find("a"), nullptr);
}

TEST(SingleFlight, AWaitToLeadCanBeCancelled) {
  SingleFlight<> flights;
  const auto leader = must(flights.lead("key", never_cancel));
  EXPECT_EQ(kind_of(flights.lead("key", [] { return true; })), ErrorKind::cancelled);
}

TEST(SingleFlight, LeadersOfOneKeyExcludeEachOther) {
  SingleFlight<> flights;
  int count = 0;
  must(parallel_for(400, 4, [&](std::size_t) -> Result<> {
    const auto leader = FL_TRY(flights.lead("key", never_cancel));
    const int seen = count;
    std::this_thread::yield();
    count = seen + 1;
    return {};
  }));
  EXPECT_EQ(count, 400);
}

}  // namespace
}  // namespace feedline
