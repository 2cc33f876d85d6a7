// Readahead as its reader meets it: what the reader waits for, and what is fetched.
#include "prefetch/large_file_prefetcher.h"
#include "support/prefetch_path.h"

namespace feedline {
namespace {

class ReadaheadTest : public testing::Test, public PrefetchPath {
 public:
  ~ReadaheadTest() override { stop(); }

  /// Reads as a view does, and then lets readahead finish. Returns whether the read had to wait.
  bool read(const Object& object, std::uint64_t chunk) {
    ReadOutput out(kChunkBytes);
    const std::uint64_t offset = chunk * kChunkBytes;
    const bool missed = !must(fetcher.read_cached(object, offset, out, never_cancel));
    if (const auto wait = prefetcher.record_read(object, offset, kChunkBytes, missed); missed) {
      must(fetcher.read(object, offset, out, never_cancel));
    }
    EXPECT_TRUE(out.take_slice().bytes == std::string_view(bytes).substr(offset, kChunkBytes));
    drain();
    return missed;
  }

  unsigned waits_in(const Object& object, std::uint64_t first, std::uint64_t end) {
    unsigned waits = 0;
    for (std::uint64_t chunk = first; chunk < end; ++chunk) {
      waits += read(object, chunk) ? 1 : 0;
    }
    return waits;
  }

  [[nodiscard]] std::uint64_t fetched_chunks() const { return counters.fetched_bytes / kChunkBytes; }

  static constexpr std::uint64_t kChunks = 128;
  const std::string bytes = noise(kChunks * kChunkBytes);
  LargeFilePrefetcher prefetcher{"", catalog, fetcher, scheduler, runner};
};

TEST_F(ReadaheadTest, WithAFullDiskReadersShareTheMemoryAndFetchNothingTwice) {
  ASSERT_GT(kChunks * kChunkBytes, limits.prefetch_bytes);
  fill_disk();
  const std::array files{put("first.tar", bytes), put("second.tar", bytes)};
  for (std::uint64_t chunk = 0; chunk < kChunks; ++chunk) {
    for (const Object& file : files) {
      EXPECT_EQ(read(file, chunk), chunk < 3) << file.key << " " << chunk;
    }
  }
  EXPECT_EQ(fetched_chunks(), files.size() * kChunks);
  EXPECT_TRUE(resources.prefetched.is_empty());
}

TEST_F(ReadaheadTest, LostReadaheadCostsOneWait) {
  fill_disk();
  const Object file = put("archive.tar", bytes);
  EXPECT_EQ(waits_in(file, 0, 10), 3U);
  resources.erase_prefix("");
  EXPECT_EQ(waits_in(file, 10, kChunks), 1U);
}

TEST_F(ReadaheadTest, ASlowReaderKeepsASmallWindow) {
  const Object file = put("archive.tar", bytes);
  for (std::uint64_t chunk = 0; chunk < 24; ++chunk) {
    EXPECT_EQ(read(file, chunk), chunk < 3);
    clock.advance(200ms);
  }
  EXPECT_EQ(fetched_chunks(), 24 + 32U);
}

TEST_F(ReadaheadTest, ItGoesOnIntoAModelsNextShardAndNoFurther) {
  const std::string first_bytes = bytes.substr(0, 64 * kChunkBytes);
  const Object first = put("model-1-of-3.safetensors", first_bytes);
  const Object second = put("model-2-of-3.safetensors", first_bytes);
  const Object third = put("model-3-of-3.safetensors", first_bytes);
  fill_disk();
  // Passing the header has the model's shards listed, also without a wait.
  EXPECT_EQ(waits_in(first, 0, 6), 1U);
  clock.advance(100ms);
  runner.join();
  EXPECT_EQ(waits_in(first, 6, 64), 0U);
  EXPECT_EQ(waits_in(second, 0, 8), 0U);
  EXPECT_FALSE(resources.prefetched.contains(memory_key(third, 0, fetcher.principal())));
}

}  // namespace
}  // namespace feedline
