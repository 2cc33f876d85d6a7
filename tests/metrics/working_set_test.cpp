#include "metrics/working_set.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace feedline {
namespace {

constexpr std::uint64_t kSampleBytes = 50'000;

/// Each file has to be fetched again in each epoch.
void read_in_epochs(WorkingSet& set, std::string_view folder, std::size_t files, int epochs) {
  std::vector<std::size_t> order(files);
  std::ranges::iota(order, 0);
  std::mt19937 generator(files);
  for (int epoch = 0; epoch < epochs; ++epoch) {
    std::ranges::shuffle(order, generator);
    for (const std::size_t file : order) {
      set.record_fetch({.key = format_text("{}/{}", folder, file), .size = kSampleBytes}, 0);
    }
  }
}

double in_files(const WorkingSet& set) {
  return static_cast<double>(set.bytes()) / kSampleBytes;
}

TEST(WorkingSet, CountsEachChunkOnce) {
  WorkingSet set;
  const Object large{.key = "large", .size = kChunkBytes + 5};
  EXPECT_FALSE(set.record_fetch(large, 0));
  set.record_hit(large, 0);
  set.record_hit(large, 1);
  EXPECT_TRUE(set.record_fetch(large, 1));
  EXPECT_EQ(set.bytes(), large.size);
}

TEST(WorkingSet, EstimatesADatasetOfWhichItFollowsOnlySome) {
  WorkingSet set;
  read_in_epochs(set, "images", 50'000, 2);
  EXPECT_NEAR(in_files(set), 50'000, 3'000);
}

TEST(WorkingSet, LeavesOutWhatAnEarlierJobRead) {
  WorkingSet set;
  read_in_epochs(set, "earlier", 3'000, 2);
  read_in_epochs(set, "later", 1'000, 2);
  EXPECT_EQ(in_files(set), 1'000);
}

}  // namespace
}  // namespace feedline
