#include "disk_cache/eviction_policy.h"

#include "base/units.h"
#include "support/fake_clock.h"
#include "support/scratch.h"

namespace feedline {
namespace {

class EvictionPolicyTest : public testing::Test {
 protected:
  using Units = std::vector<std::string>;

  void read(const std::string& unit, std::uint64_t missed_bytes = 0) {
    policy.record_read(unit, missed_bytes);
    policy.record_size(unit, {}, 5 * kMiB, clock.wall_now());
  }

  /// Reads each of a dataset's folders, missing some bytes in each.
  void read_epoch(const std::string& dataset) {
    for (int folder = 0; folder < 20; ++folder) {
      clock.advance(1min);
      read(format_text("{}/{}", dataset, folder), 10 * kMiB);
    }
  }

  FakeClock clock;
  EvictionPolicy policy{100 * kMiB, clock};
};

TEST_F(EvictionPolicyTest, ADatasetThatIsReadInEpochsIsNotIdleUntilAnotherTakesItsPlace) {
  for (int epoch = 0; epoch < 3; ++epoch) {
    read_epoch("old");
  }
  EXPECT_TRUE(policy.victims({}).empty());
  for (int epoch = 0; epoch < 2; ++epoch) {
    read_epoch("new");
  }
  const Units victims = policy.victims({});
  EXPECT_EQ(victims.size(), 20U);
  EXPECT_TRUE(std::ranges::all_of(victims, [](const std::string& unit) { return unit.starts_with("old/"); }));
  EXPECT_TRUE(policy.victims({.protected_prefix = "old/"}).empty());
}

TEST_F(EvictionPolicyTest, UnitsThatWereReadOnceBecomeIdleWithTimeTheOldestFirst) {
  read("b");
  clock.advance(1s);
  read("a");
  EXPECT_EQ(policy.victims({}), Units());
  EXPECT_EQ(policy.victims({.may_evict_active = true}), (Units{"b", "a"}));
  clock.advance(1min);
  EXPECT_EQ(policy.victims({}), (Units{"b", "a"}));
  EXPECT_EQ(policy.victims({.unused_for = 61s}), Units{"b"});
}

TEST_F(EvictionPolicyTest, AFolderThatIsMarkedIdleIsEvictableUntilItIsReadAgain) {
  read("old/shard");
  read("new/shard");
  policy.mark_idle("old/");
  EXPECT_EQ(policy.victims({}), Units{"old/shard"});
  read("old/shard");
  EXPECT_EQ(policy.victims({}), Units());
}

TEST_F(EvictionPolicyTest, ADeferredUnitIsNoVictimUntilItsTime) {
  read("pinned");
  policy.defer("pinned", clock.wall_now() + 1h);
  clock.advance(59min);
  EXPECT_EQ(policy.victims({.may_evict_active = true}), Units());
  clock.advance(1min);
  EXPECT_EQ(policy.victims({}), Units{"pinned"});
}

TEST_F(EvictionPolicyTest, OneSearchOfALargeTreeServesManyEvictionsInTheRightOrder) {
  const auto unit = [](int number) { return format_text("set/{}/files", number); };
  for (int number = 0; number < 4000; ++number) {
    clock.advance(1ms);
    read(unit(number));
  }
  clock.advance(1min);
  ASSERT_EQ(policy.victims({}).at(0), unit(0));
  read(unit(0));
  for (int number = 1; number < 10; ++number) {
    ASSERT_EQ(policy.victims({}).at(0), unit(number));
    policy.record_size(unit(number), {}, 0, clock.wall_now());
  }
  EXPECT_EQ(policy.searches(), 1U);
}

TEST_F(EvictionPolicyTest, AUnitIsAVictimOnlyForTheDisksThatHoldIt) {
  policy.record_size("unit", {.disk = 1, .number = 0}, kMiB, clock.wall_now());
  policy.record_size("unit", {.disk = 2, .number = 3}, 2 * kMiB, clock.wall_now());
  EXPECT_EQ(policy.shards_of("unit"),
            (std::vector<ShardId>{{.disk = 2, .number = 3}, {.disk = 1, .number = 0}}));
  EXPECT_EQ(policy.victims({.may_evict_active = true, .disks = mask_of_disk(1)}), Units{"unit"});
  EXPECT_EQ(policy.victims({.may_evict_active = true, .disks = mask_of_disk(0)}), Units());
}

}  // namespace
}  // namespace feedline
