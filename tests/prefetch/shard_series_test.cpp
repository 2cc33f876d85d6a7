#include "prefetch/shard_series.h"

#include "support/scratch.h"

namespace feedline {
namespace {

TEST(NumberedName, HasTheShardsNumberAndNoOther) {
  const auto next = [](std::string_view name) {
    return NumberedName::parse(name).transform(
        [](const NumberedName& parsed) { return parsed.with_number(parsed.number() + 1); });
  };
  EXPECT_EQ(next("cc3m-train-0099.tar"), "cc3m-train-0100.tar");
  EXPECT_EQ(next("data-00003-of-00128.arrow"), "data-00004-of-00128.arrow");
  EXPECT_EQ(next("9.mp4"), "10.mp4");
  EXPECT_EQ(next("shard_7.tar.gz"), "shard_8.tar.gz");
  EXPECT_EQ(next("film.mp4"), std::nullopt);
  EXPECT_EQ(next("log-20240506120000.tar"), std::nullopt);
}

TEST(ShardSeries, LearnsTheStrideOfSeveralReadersButNoneOfAShuffle) {
  ShardSeries series;
  for (const std::uint64_t number : {1, 3, 5, 7}) {
    EXPECT_FALSE(series.record_start(number));
  }
  for (const std::uint64_t number : {3, 1, 7, 5}) {
    series.record_end(number);
    EXPECT_TRUE(series.record_start(number + 8));
  }
  EXPECT_EQ(series.shard_after(9), 17U);

  ShardSeries shuffled;
  for (const std::uint64_t number : {512, 77, 930, 301, 4, 688, 159, 845}) {
    shuffled.record_start(number);
    shuffled.record_end(number);
  }
  EXPECT_EQ(shuffled.shard_after(845), std::nullopt);
}

}  // namespace
}  // namespace feedline
