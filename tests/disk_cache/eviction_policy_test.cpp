// What is kept, and what is guessed.
#include "disk_cache/eviction_policy.h"

#include "prefetch/large_file_prefetcher.h"
#include "support/scratch.h"

namespace feedline {
namespace {

/// Reads each of a dataset's folders in turn, missing some bytes in each.
void read_epoch(EvictionPolicy& policy, const std::string& dataset, WallTime& now) {
  for (int folder = 0; folder < 20; ++folder) {
    const std::string unit = format_text("{}/{}", dataset, folder);
    policy.record_read(unit, 10 * kMiB, now += 1min);
    policy.record_size(unit, 5 * kMiB, now);
  }
}

TEST(Usage, ADatasetThatIsReadInEpochsIsNotIdleUntilAnotherTakesItsPlace) {
  EvictionPolicy policy(100 * kMiB);
  WallTime now = WallClock::now();
  for (int epoch = 0; epoch < 3; ++epoch) {
    read_epoch(policy, "old", now);
  }
  EXPECT_TRUE(policy.victims({}, now).empty());
  for (int epoch = 0; epoch < 2; ++epoch) {
    read_epoch(policy, "new", now);
  }
  const std::vector<std::string> victims = policy.victims({}, now);
  EXPECT_EQ(victims.size(), 20U);
  EXPECT_TRUE(std::ranges::all_of(victims, [](const std::string& unit) { return unit.starts_with("old/"); }));
  EXPECT_TRUE(policy.victims({.protected_prefix = "old/"}, now).empty());
}

TEST(LargeFiles, ShardsAreToldFromCheckpoints) {
  EXPECT_TRUE(
      are_shards_of_one_model("model-00001-of-00004.safetensors", "model-00003-of-00004.safetensors"));
  EXPECT_TRUE(are_shards_of_one_model("consolidated.00.pth", "consolidated.01.pth"));
  EXPECT_FALSE(are_shards_of_one_model("model-00001-of-00004.safetensors", "model-00001-of-00004.bin"));
  EXPECT_FALSE(are_shards_of_one_model("q4-00001-of-00002.gguf", "q8-00002-of-00002.gguf"));
  EXPECT_FALSE(are_shards_of_one_model("epoch-1.pt", "epoch-2.pt"));
}

}  // namespace
}  // namespace feedline
