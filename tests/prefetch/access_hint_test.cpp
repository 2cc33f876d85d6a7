#include <future>

#include "prefetch/access_hints.h"
#include "support/prefetch_path.h"

namespace feedline {
namespace {

class AccessHintTest : public testing::Test, public PrefetchPath {
 public:
  using Coverage = AccessHint::Coverage;

  ~AccessHintTest() override {
    is_cancelled = true;
    if (running.valid()) {
      running.wait();
    }
    hints.close_all_of(fetcher);
    stop();
  }

  std::shared_ptr<AccessHint> open(std::uint64_t id, AccessHint::Kind kind = AccessHint::Kind::ranges) {
    return must(hints.open(id, context, kind)).hint;
  }

  /// Adds a read and waits until it is ready.
  void announce(AccessHint& hint, const std::string& path, ByteRange range, std::uint64_t position = 0) {
    hint.add({{.path = path, .range = range, .position = position, .token = 7}});
    ASSERT_TRUE(becomes_true([&] { return hint.take_progress(1).tokens == std::vector<std::uint32_t>{7}; }));
    drain();
  }

  static bool becomes_true(const std::function<bool()>& condition) {
    for (const Cancel timeout = cancel_after(1min); !condition();) {
      if (!sleep_for(1ms, timeout)) {
        return false;
      }
    }
    return true;
  }

  /// Nothing if the bytes would have to be fetched.
  std::optional<std::string> read(const Object& object, ByteRange range) {
    std::string bytes(range.length, '\0');
    const bool is_hit = must(fetcher.read_cached(object, range.offset, bytes, never_cancel));
    hints.record_read(object, range);
    return is_hit ? std::optional(bytes) : std::nullopt;
  }

  void start_list(std::vector<std::string> order) {
    running = std::async(std::launch::async, [this, paths = std::move(order)] {
      return hints.prefetch_list(context, paths, [this] { return is_cancelled.load(); });
    });
  }

  static constexpr ByteRange kAll{.length = kGiB};
  const AccessHint::Context context{identity.origin, "data/", catalog, fetcher, scheduler};
  AccessHints hints{clock};
  std::atomic<bool> is_cancelled = false;
  std::future<Result<>> running;
};

TEST_F(AccessHintTest, AListIsFetchedAndEndsWithItsReads) {
  const std::array files{put("data/c", "ccc"), put("data/x/a", "aaa"), put("data/b", "bbb")};
  const Object unhinted = put("data/e", "eee");
  start_list({"c", "missing", "x/a", "x", "b"});
  EXPECT_EQ(source.take_reads(3).size(), 3U);
  EXPECT_EQ(hints.record_read(unhinted, kAll), Coverage::none);
  for (const Object& file : files) {
    EXPECT_EQ(hints.record_read(file, kAll), Coverage::file);
  }
  must(running.get());
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(AccessHintTest, AnIdleReaderEndsAList) {
  put("data/a", "a");
  start_list({"a"});
  source.take_reads(1);
  clock.advance(61min);
  must(running.get());
}

TEST_F(AccessHintTest, AnOverlongListIsRefused) {
  start_list(std::vector<std::string>(200'001));
  EXPECT_EQ(kind_of(running.get()), ErrorKind::too_large);
}

TEST_F(AccessHintTest, AListsSkippedPathIsPassedOnlyAfterManyLaterReads) {
  const auto hint = open(1, AccessHint::Kind::list);
  std::vector<Object> files(70);
  for (std::uint64_t position = 0; position < files.size(); ++position) {
    files[position] = put(format_text("data/{}", position), "x");
  }
  for (std::uint64_t position = 0; position < files.size(); ++position) {
    hint->add({{.path = std::to_string(position), .range = kAll, .position = position}});
  }
  for (std::size_t position = 1; position <= 64; ++position) {
    EXPECT_EQ(hint->first_position(), 0U);
    hints.record_read(files[position], kAll);
  }
  EXPECT_EQ(hint->first_position(), 65U);
}

TEST_F(AccessHintTest, ARangeFillsItsChunksIfTheCacheHasRoom) {
  const Object file = put("data/records", noise(4 * kChunkBytes));
  announce(*open(1), "records", {.offset = (2 * kChunkBytes) - 10, .length = 20});
  EXPECT_EQ(source.take_reads(), Reads{"data/records 1+2"});
  EXPECT_TRUE(disk_cache->contains(file, ChunkRange{.first = 1, .count = 2}));
  EXPECT_EQ(hints.record_read(file, {.offset = 0, .length = 1}), Coverage::all_reads);
}

TEST_F(AccessHintTest, WithAFullCacheOnlyTheRangeIsFetchedAndHeldUntilItIsReadOrPassed) {
  fill_disk();
  const std::string bytes = noise(4 * kChunkBytes);
  const Object file = put("data/records", bytes);
  const auto hint = open(1);
  announce(*hint, "records", {.offset = kChunkBytes - 10, .length = 30}, 0);
  announce(*hint, "records", {.offset = 100, .length = 50}, 1);
  EXPECT_EQ(counters.fetched_bytes, 80U);
  EXPECT_EQ(read(file, {.offset = kChunkBytes - 10, .length = 10}), bytes.substr(kChunkBytes - 10, 10));
  EXPECT_EQ(read(file, {.offset = kChunkBytes, .length = 20}), bytes.substr(kChunkBytes, 20));
  EXPECT_EQ(read(file, {.offset = kChunkBytes, .length = 20}), std::nullopt);
  EXPECT_EQ(read(file, {.offset = 140, .length = 20}), std::nullopt);
  EXPECT_EQ(read(file, {.offset = 100, .length = 5}), bytes.substr(100, 5));
  hint->pass(2);
  EXPECT_TRUE(resources.hinted.is_empty());
}

TEST_F(AccessHintTest, AHeldRangeServesNoOtherVersion) {
  fill_disk();
  put("data/a", "old");
  announce(*open(1), "a", kAll);
  EXPECT_EQ(read(put("data/a", "new"), {.length = 3}), std::nullopt);
}

TEST_F(AccessHintTest, FetchingPausesWhileNothingIsReadAndResumesAtARead) {
  const auto hint = open(1);
  for (int number = 0; number < 256; ++number) {
    put(format_text("data/{}", number), "x");
  }
  const Object first = put("data/first", "x");
  put("data/second", "x");
  for (int number = 0; number < 256; ++number) {
    announce(*hint, std::to_string(number), kAll);
  }
  source.take_reads();
  hint->pass(1);
  hint->add(
      {{.path = "first", .range = kAll, .position = 1}, {.path = "second", .range = kAll, .position = 1}});
  EXPECT_EQ(prefetched(), Reads());
  hints.record_read(first, kAll);
  EXPECT_EQ(source.take_reads(1), Reads{"data/second 0+1"});
}

TEST_F(AccessHintTest, AHintThatIsNotRenewedFreesItsBytes) {
  fill_disk();
  put("data/a", "aaa");
  announce(*open(1), "a", kAll);
  clock.advance(AccessHints::kLifetime);
  EXPECT_FALSE(must(hints.open(1, context, AccessHint::Kind::ranges)).is_new);
  clock.advance(AccessHints::kLifetime);
  hints.close_expired();
  EXPECT_FALSE(resources.hinted.is_empty());
  clock.advance(1s);
  hints.close_expired();
  EXPECT_TRUE(resources.hinted.is_empty());
  EXPECT_TRUE(must(hints.open(1, context, AccessHint::Kind::ranges)).is_new);
}

}  // namespace
}  // namespace feedline
