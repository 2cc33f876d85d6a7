#include "read/prefetch_buffer.h"

#include "support/read_path.h"

namespace feedline {
namespace {

struct PrefetchBufferTest : testing::Test {
  FakeClock clock;
  OverflowCache overflow{kMiB, clock};
  PrefetchBuffer buffer{200, overflow, clock};
  const SharedBuffer chunk = std::make_shared<const Buffer>(100);
};

TEST_F(PrefetchBufferTest, AChunkStaysUntilAllOfItIsReadOrItIsAbandoned) {
  EXPECT_TRUE(buffer.put("first", chunk) && buffer.put("second", chunk));
  EXPECT_FALSE(buffer.put("third", chunk));
  EXPECT_EQ(buffer.take("first", 60), chunk);
  EXPECT_EQ(buffer.take("first", 40), chunk);
  EXPECT_EQ(buffer.take("first", 1), nullptr);
  clock.advance(11s);
  EXPECT_TRUE(buffer.put("third", chunk));
  buffer.expire();
  EXPECT_EQ(buffer.take("second", 1), nullptr);
  EXPECT_EQ(buffer.take("third", 100), chunk);
  EXPECT_TRUE(buffer.is_empty());
}

TEST_F(PrefetchBufferTest, AnUncachedChunkWaitsLongerAndThenServesOtherReaders) {
  ASSERT_TRUE(buffer.put("first", chunk));
  buffer.set_uncached("first");
  clock.advance(30s);
  buffer.expire();
  EXPECT_EQ(buffer.take("first", 100), chunk);
  EXPECT_TRUE(buffer.is_empty());
  EXPECT_EQ(overflow.take("first"), chunk);
}

TEST_F(PrefetchBufferTest, RecentReadersHaveEqualShares) {
  const std::uint64_t all = buffer.share_of_a_reader();
  std::array<PrefetchBuffer::ReaderMark, 3> readers;
  for (const std::size_t reader : {0, 1, 1, 2}) {
    buffer.count_reader(readers.at(reader));
  }
  EXPECT_EQ(buffer.share_of_a_reader(), all / 3);
  buffer.forget_reader(readers[2]);
  buffer.forget_reader(readers[2]);
  for (const std::uint64_t counted : {2, 1}) {
    clock.advance(6s);
    buffer.expire();
    buffer.count_reader(readers[0]);
    EXPECT_EQ(buffer.share_of_a_reader(), all / counted);
  }
}

TEST(PrefetchBuffer, AChunkThatIsReadFromMemoryIsCachedToo) {
  ReadPath path;
  const std::string bytes = noise((2 * kChunkBytes) + 100);
  const Object object = path.put("file", bytes);
  must(path.fetcher.fetch(object, {.count = 3},
                          {.is_for_reader = true, .is_read_soon = [](const auto&...) { return true; }},
                          never_cancel));
  path.resources.drain_writes();
  EXPECT_FALSE(path.resources.prefetched.is_empty());
  for (int pass = 0; pass < 2; ++pass) {
    std::string read;
    for (std::uint64_t chunk = 0; chunk < 3; ++chunk) {
      ReadOutput out(object.bytes_in(chunk));
      ASSERT_TRUE(must(path.fetcher.read_cached(object, chunk * kChunkBytes, out, never_cancel)));
      read += out.take_slice().bytes;
    }
    EXPECT_EQ(read, bytes);
    EXPECT_TRUE(path.resources.prefetched.is_empty());
  }
}

}  // namespace
}  // namespace feedline
