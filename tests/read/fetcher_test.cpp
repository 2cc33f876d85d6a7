#include <latch>

#include "support/read_path.h"

namespace feedline {
namespace {

class FetcherTest : public testing::Test, public ReadPath {
 public:
  using Status = Fetcher::FetchStatus;

  /// The first bytes of a chunk.
  Result<std::string> read(Fetcher& from, std::uint64_t chunk, const Cancel& cancel = never_cancel) {
    std::string out(100, '\0');
    ReadOutput output(out);
    FL_TRY(from.read(object, chunk * kChunkBytes, output, cancel));
    resources.drain_writes();
    return out;
  }

  bool is_cached(Fetcher& from, std::uint64_t chunk) {
    std::string out(100, '\0');
    return must(from.read_cached(object, chunk * kChunkBytes, out, never_cancel));
  }

  [[nodiscard]] std::string expected(std::uint64_t chunk) const {
    return bytes.substr(chunk * kChunkBytes, 100);
  }

  const std::string bytes = noise((4 * kChunkBytes) + 500);
  const Object object = put("file", bytes);
};

TEST_F(FetcherTest, AMissDownloadsOneChunkAndCachesIt) {
  EXPECT_FALSE(is_cached(fetcher, 2));
  EXPECT_EQ(must(read(fetcher, 2)), expected(2));
  EXPECT_TRUE(is_cached(fetcher, 2));
  EXPECT_EQ(must(read(fetcher, 2)), expected(2));
  EXPECT_EQ(source.take_reads(), Reads{"file 2+1"});
  EXPECT_EQ(counters.fetched_bytes, kChunkBytes);
}

TEST_F(FetcherTest, AFetchMakesOneRequestForEachGapInWhatIsCached) {
  must(read(fetcher, 2));
  source.take_reads();
  EXPECT_FALSE(fetcher.is_fully_cached(object));
  EXPECT_EQ(must(fetcher.fetch(object, {.count = 100}, {}, never_cancel)), Status::cached);
  EXPECT_EQ(source.take_reads(), (Reads{"file 0+2", "file 3+2"}));
  EXPECT_TRUE(fetcher.is_fully_cached(object));
  EXPECT_EQ(must(read(fetcher, 4)), expected(4));
}

TEST_F(FetcherTest, ConcurrentMissesShareOneRequest) {
  std::latch leader_started(1);
  Promise<bool> follower_waits;
  source.before_read = [&] {
    leader_started.count_down();
    follower_waits.wait(never_cancel);
  };
  {
    const std::jthread leader([&] { EXPECT_EQ(must(read(fetcher, 0)), expected(0)); });
    leader_started.wait();
    // A reader first polls its cancel when it begins to wait for the leader.
    const Cancel on_wait = [&] {
      follower_waits.set_value(true);
      return false;
    };
    EXPECT_EQ(must(read(fetcher, 0, on_wait)), expected(0));
  }
  EXPECT_EQ(source.take_reads(), Reads{"file 0+1"});
}

TEST_F(FetcherTest, AWaitingReaderDownloadsTheChunkIfTheLeaderFails) {
  auto leader = resources.in_flight.join(chunk_key(object, 0)).leader;
  const Cancel fail_leader = [&] {
    leader.reset();
    return false;
  };
  EXPECT_EQ(must(read(fetcher, 0, fail_leader)), expected(0));
  EXPECT_EQ(source.take_reads(), Reads{"file 0+1"});
}

TEST_F(FetcherTest, AFetchSkipsChunksInFlightUnlessItIsToWaitForThem) {
  auto leader = resources.in_flight.join(chunk_key(object, 1)).leader;
  must(fetcher.fetch(object, {.count = 3}, {}, never_cancel));
  EXPECT_EQ(source.take_reads(), (Reads{"file 0+1", "file 2+1"}));
  const Cancel fail_leader = [&] {
    leader.reset();
    return false;
  };
  must(fetcher.fetch(object, {.count = 3}, {.wait_for_others = true}, fail_leader));
  EXPECT_EQ(source.take_reads(), Reads{"file 1+1"});
}

TEST_F(FetcherTest, AReplacedVersionIsStale) {
  put("file", "other bytes");
  EXPECT_EQ(kind_of(read(fetcher, 0)), ErrorKind::stale);
}

TEST_F(FetcherTest, AnotherPrincipalGetsCachedBytesOnlyOnceTheSourceAllowsIt) {
  must(read(fetcher, 0));
  ReadLoggingSource other_source(bucket);
  Fetcher other(resources, {identity.origin, "other"}, other_source, scheduler, auth_cache, nullptr, meter);
  other_source.deny("");
  EXPECT_FALSE(is_cached(other, 0));
  EXPECT_EQ(kind_of(read(other, 0)), ErrorKind::denied);
  other_source.deny(std::nullopt);
  EXPECT_EQ(must(read(other, 0)), expected(0));
  EXPECT_EQ(other_source.take_reads(), Reads());
}

TEST_F(FetcherTest, WithAFullDiskAReadersChunkStaysInMemory) {
  fill_disk();
  EXPECT_EQ(must(read(fetcher, 0)), expected(0));
  EXPECT_FALSE(disk_cache->contains(object, 0));
  EXPECT_TRUE(is_cached(fetcher, 0));
}

TEST_F(FetcherTest, WithAFullDiskAPrefetchDownloadsOnlyIfItMayOverflow) {
  fill_disk();
  EXPECT_EQ(must(fetcher.fetch(object, {.count = 2}, {}, never_cancel)), Status::no_room);
  EXPECT_EQ(source.take_reads(), Reads());
  EXPECT_EQ(must(fetcher.fetch(object, {.count = 2}, {.allow_overflow = true}, never_cancel)),
            Status::no_room);
  EXPECT_EQ(must(read(fetcher, 1)), expected(1));
  EXPECT_EQ(source.take_reads(), Reads{"file 0+2"});
}

TEST_F(FetcherTest, ABulkFetchBeginsAtTheGivenChunkGroupAndReportsAllBytes) {
  const Object large = put("large", noise(18 * kChunkBytes));
  std::atomic<std::uint64_t> reported = 0;
  BulkFetch bulk_fetch(
      fetcher, scheduler,
      {.on_part = [&](const Object&, std::uint64_t part, const Result<>&) { reported += part; }});
  must(bulk_fetch.add(large, 9));
  bulk_fetch.wait();
  EXPECT_EQ(source.take_reads(), (Reads{"large 8+8", "large 16+2", "large 0+8"}));
  EXPECT_EQ(reported, large.size);
}

}  // namespace
}  // namespace feedline
