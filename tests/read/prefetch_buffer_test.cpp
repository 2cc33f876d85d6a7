#include "read/prefetch_buffer.h"

#include "support/read_path.h"

namespace feedline {
namespace {

TEST(PrefetchBuffer, AChunkStaysUntilAllOfItIsReadOrItIsAbandoned) {
  FakeClock clock;
  PrefetchBuffer buffer(200, clock);
  const auto chunk = std::make_shared<const Buffer>(100);
  EXPECT_TRUE(buffer.put("first", chunk) && buffer.put("second", chunk));
  EXPECT_FALSE(buffer.put("third", chunk));
  EXPECT_EQ(buffer.take("first", 60), chunk);
  EXPECT_EQ(buffer.take("first", 40), chunk);
  EXPECT_EQ(buffer.take("first", 1), nullptr);
  clock.advance(11s);
  EXPECT_TRUE(buffer.put("third", chunk));
  buffer.drop_abandoned();
  EXPECT_EQ(buffer.take("second", 1), nullptr);
  EXPECT_EQ(buffer.take("third", 100), chunk);
  EXPECT_TRUE(buffer.is_empty());
}

TEST(PrefetchBuffer, AChunkThatIsReadFromMemoryIsCachedToo) {
  ReadPath path;
  const std::string bytes = noise((2 * kChunkBytes) + 100);
  const Object object = path.put("file", bytes);
  must(path.fetcher.fetch(object, {.count = 3}, {.is_for_reader = true, .is_read_soon = true}, never_cancel));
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
