#include "read/overflow_cache.h"

#include <gtest/gtest.h>

#include "core/object.h"
#include "support/fake_clock.h"

namespace feedline {
namespace {

/// Each half of the cache has room for two chunks.
class OverflowCacheTest : public testing::Test {
 public:
  /// Returns false if no memory could be reserved.
  bool prefetch(const std::string& key) {
    MemoryBudget::Allocation memory = cache.reserve(kChunkBytes);
    if (!memory) {
      return false;
    }
    cache.put(key, chunk, std::move(memory));
    return true;
  }

  void read_many_others() {
    for (int number = 0; number < 10; ++number) {
      cache.put(std::to_string(number), chunk, nullptr);
    }
  }

  FakeClock clock;
  OverflowCache cache{5 * kChunkBytes, clock};
  const SharedBuffer chunk = std::make_shared<const Buffer>(kChunkBytes);
};

TEST_F(OverflowCacheTest, APrefetchedChunkIsProtectedUntilItIsRead) {
  ASSERT_TRUE(prefetch("first"));
  read_many_others();
  EXPECT_EQ(cache.take("first"), chunk);
  EXPECT_TRUE(cache.contains("first"));
  read_many_others();
  EXPECT_EQ(cache.take("first"), nullptr);
}

TEST_F(OverflowCacheTest, ReadingAChunkFreesItsReservation) {
  ASSERT_TRUE(prefetch("first") && prefetch("second"));
  EXPECT_TRUE(cache.contains("first"));
  EXPECT_FALSE(prefetch("third"));
  cache.take("first");
  EXPECT_TRUE(prefetch("third"));
}

TEST_F(OverflowCacheTest, OnlyAbandonedChunksAreEvictedForAPrefetch) {
  ASSERT_TRUE(prefetch("old"));
  clock.advance(9s);
  ASSERT_TRUE(prefetch("recent"));
  EXPECT_FALSE(prefetch("new"));
  clock.advance(2s);
  EXPECT_TRUE(prefetch("new"));
  EXPECT_FALSE(cache.contains("old"));
  EXPECT_TRUE(cache.contains("recent"));
}

TEST_F(OverflowCacheTest, AWeakChunkStaysWhileItsOwnerHoldsIt) {
  SharedBuffer held = std::make_shared<const Buffer>(5);
  cache.put_weak("weak", held);
  read_many_others();
  EXPECT_EQ(cache.take("weak"), held);
  held.reset();
  EXPECT_EQ(cache.take("weak"), nullptr);
}

TEST_F(OverflowCacheTest, ErasingAPrefixDropsChunksOfEveryKind) {
  ASSERT_TRUE(prefetch("a/unread") && prefetch("b/unread"));
  cache.put("a/read", chunk, nullptr);
  cache.put_weak("a/weak", chunk);
  cache.erase_prefix("a/");
  for (const char* key : {"a/unread", "a/read", "a/weak"}) {
    EXPECT_EQ(cache.take(key), nullptr) << key;
  }
  EXPECT_TRUE(cache.contains("b/unread"));
}

}  // namespace
}  // namespace feedline
