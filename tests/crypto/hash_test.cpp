#include "crypto/hash.h"

#include <gtest/gtest.h>

namespace feedline {
namespace {

TEST(Hash, HasThePublishedValueOfXxh3) {
  EXPECT_EQ(hash64(""), 0x2D06800538D394C2U);
}

}  // namespace
}  // namespace feedline
