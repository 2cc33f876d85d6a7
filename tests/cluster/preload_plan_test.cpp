#include "cluster/preload/preload_plan.h"

#include <gtest/gtest.h>

namespace feedline::cluster {
namespace {

using Names = std::vector<std::string>;

TEST(PreloadPlan, KeepsNeighboursTogetherAndARecordedFileWithItsFolder) {
  const PreloadSelection all{.trees = {"set/a/", "set/b/", "set/c/", "set/d/"},
                             .folders = {"set/"},
                             .recorded = {"set/d/deep/file", "set/config.json"}};
  const std::vector<PreloadSelection> parts = divide_selection(all, 2);
  ASSERT_EQ(parts.size(), 2U);
  EXPECT_EQ(parts[0].trees, (Names{"set/a/", "set/b/"}));
  EXPECT_EQ(parts[0].folders, Names{"set/"});
  EXPECT_EQ(parts[0].recorded, Names{"set/config.json"});
  EXPECT_EQ(parts[1].recorded, Names{"set/d/deep/file"});

  EXPECT_EQ(divide_selection(all, 100).size(), 4U);
  EXPECT_EQ(divide_selection({.recorded = all.recorded}, 100).at(0).recorded, all.recorded);
}

}  // namespace
}  // namespace feedline::cluster
