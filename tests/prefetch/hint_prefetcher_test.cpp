#include "prefetch/hint_prefetcher.h"

#include <future>

#include "support/prefetch_path.h"

namespace feedline {
namespace {

class HintPrefetcherTest : public testing::Test, public PrefetchPath {
 public:
  ~HintPrefetcherTest() override {
    is_cancelled = true;
    if (running.valid()) {
      running.wait();
    }
    stop();
  }

  /// Prefetches on another thread, with memory for a window of three files of 1,000 bytes.
  void start(std::vector<std::string> order) {
    running = std::async(std::launch::async, [this, paths = std::move(order)] {
      return prefetch_in_order({identity.origin, root, catalog, fetcher, scheduler, hints, clock, 4000},
                               paths, [this] { return is_cancelled.load(); });
    });
  }

  Object put_file(const std::string& path) { return put(root + path, noise(1000)); }

  const std::string root = "data/";
  AccessHints hints;
  std::atomic<bool> is_cancelled = false;
  std::future<Result<>> running;
};

TEST_F(HintPrefetcherTest, FilesAreFetchedInOrderAndTheHintEndsWithTheirReads) {
  const std::array files{put_file("c"), put_file("x/a"), put_file("b"), put_file("d")};
  const Object unhinted = put_file("e");
  start({"c", "missing", "x/a", "b", "d"});
  EXPECT_EQ(source.take_reads(4), (Reads{"data/c 0+1", "data/x/a 0+1", "data/b 0+1", "data/d 0+1"}));
  EXPECT_FALSE(hints.record_read(unhinted, true));
  for (const Object& file : files) {
    EXPECT_TRUE(hints.record_read(file, true));
  }
  must(running.get());
  EXPECT_EQ(prefetched(), Reads());
  EXPECT_EQ(hints.count(), 0U);
}

TEST_F(HintPrefetcherTest, WithAFullDiskTheWindowMovesWithTheReader) {
  fill_disk();
  const std::array files{put_file("a"), put_file("b"), put_file("c"), put_file("d"), put_file("e")};
  start({"a", "b", "c", "d", "e"});
  EXPECT_EQ(source.take_reads(3), (Reads{"data/a 0+1", "data/b 0+1", "data/c 0+1"}));
  std::string out(1000, '\0');
  EXPECT_TRUE(must(fetcher.read_cached(files[0], 0, out, never_cancel)));
  hints.record_read(files[0], true);
  EXPECT_EQ(source.take_reads(1), Reads{"data/d 0+1"});
  is_cancelled = true;
  EXPECT_EQ(kind_of(running.get()), ErrorKind::cancelled);
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(HintPrefetcherTest, AnIdleReaderEndsTheHint) {
  put_file("a");
  start({"a"});
  source.take_reads(1);
  clock.advance(61min);
  must(running.get());
}

TEST_F(HintPrefetcherTest, AnOverlongListIsRefused) {
  start(std::vector<std::string>(200'001));
  EXPECT_EQ(kind_of(running.get()), ErrorKind::too_large);
}

TEST(AccessHint, ASkippedPathIsPassedOnlyAfterSixteenLaterReads) {
  std::vector<std::string> paths;
  paths.reserve(40);
  for (int number = 0; number < 40; ++number) {
    paths.push_back(std::to_string(number));
  }
  AccessHint hint("origin", "", paths);
  EXPECT_FALSE(hint.record_read({.origin = "other", .key = "0"}, true));
  EXPECT_TRUE(hint.record_read({.origin = "origin", .key = "0"}, false));
  for (std::size_t position = 1; position <= 16; ++position) {
    EXPECT_FALSE(hint.is_passed(0));
    hint.record_read({.origin = "origin", .key = paths[position]}, true);
    EXPECT_TRUE(hint.is_passed(position));
  }
  EXPECT_TRUE(hint.is_passed(0));
  EXPECT_FALSE(hint.is_passed(17));
}

}  // namespace
}  // namespace feedline
