#include "prefetch/dataset_prefetcher.h"

#include "support/prefetch_path.h"

namespace feedline {
namespace {

class DatasetPrefetcherTest : public testing::Test, public PrefetchPath {
 public:
  ~DatasetPrefetcherTest() override { stop(); }

  std::vector<Object> put_files(const std::string& folder, int count) {
    std::vector<Object> files;
    files.reserve(count);
    for (int number = 0; number < count; ++number) {
      files.push_back(put(format_text("{}/{}", folder, number), "sample"));
    }
    return files;
  }

  void miss(std::span<const Object> files) {
    for (const Object& file : files) {
      prefetcher.record_read(file, true, true);
    }
  }

  DatasetPrefetcher prefetcher{"", catalog, walker, runner};
};

TEST_F(DatasetPrefetcherTest, SixteenFilesPrefetchTheirFolderWithoutItsOutsizedFiles) {
  const std::vector<Object> files = put_files("train", 30);
  put("train/archive.tar", noise(1000));
  put_files("test", 5);
  miss(std::span(files).first(15));
  EXPECT_EQ(prefetched(), Reads());
  miss({&files[15], 1});
  EXPECT_EQ(prefetched().size(), 30U);
  EXPECT_TRUE(std::ranges::all_of(files, [&](const Object& file) { return fetcher.is_fully_cached(file); }));
}

TEST_F(DatasetPrefetcherTest, RereadsAndReadsBeforeAPauseDoNotAddUp) {
  const std::vector<Object> files = put_files("train", 30);
  miss(std::span(files).first(15));
  miss(std::span(files).first(15));
  clock.advance(31s);
  miss(std::span(files).last(15));
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(DatasetPrefetcherTest, ShuffledReadsPrefetchTheWholeTree) {
  std::vector<Object> one_of_each;
  one_of_each.reserve(20);
  for (int label = 0; label < 20; ++label) {
    one_of_each.push_back(put_files(format_text("train/{}", label), 3).front());
  }
  put_files("test", 5);
  must(catalog.list("train/", never_cancel));
  miss(std::span(one_of_each).first(16));
  const Reads reads = prefetched();
  EXPECT_EQ(reads.size(), 60U);
  EXPECT_TRUE(std::ranges::all_of(reads, [](const std::string& read) { return read.starts_with("train/"); }));
}

TEST_F(DatasetPrefetcherTest, ThePrefetchRunsAheadByWhatIsReadOfItAndEndsWithItsReaders) {
  std::vector<Object> files = put_files("train", 600);
  std::ranges::sort(files, {}, &Object::key);
  miss(std::span(files).first(16));
  // Only after the first twelve is the reader known to go in order.
  constexpr std::size_t kCredit = (12 * 32) + (4 * 6);
  EXPECT_EQ(source.take_reads(kCredit).size(), kCredit);
  miss(std::span(files).subspan(16, 10));
  EXPECT_EQ(source.take_reads(60).size(), 60U);
  prefetcher.record_read(files[26], true, false);
  EXPECT_EQ(source.take_reads(14).size(), 14U);
  clock.advance(31s);
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(DatasetPrefetcherTest, AShuffledReaderEarnsByItsMisses) {
  std::vector<Object> files = put_files("train", 600);
  std::ranges::sort(files, std::greater(), &Object::key);
  miss(std::span(files).first(16));
  EXPECT_EQ(source.take_reads(512).size(), 512U);
  prefetcher.record_read(files[16], true, false);
  EXPECT_EQ(source.take_reads(2).size(), 2U);
  clock.advance(31s);
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(DatasetPrefetcherTest, TheNextPrefetchWaitsForACoolDown) {
  const std::vector<Object> files = put_files("train", 20);
  miss(std::span(files).first(16));
  EXPECT_EQ(prefetched().size(), 20U);
  disk_cache->evict(identity.origin, "train");
  miss({&files[16], 1});
  EXPECT_EQ(prefetched(), Reads());
  clock.advance(5s);
  miss({&files[17], 1});
  EXPECT_EQ(prefetched().size(), 20U);
}

}  // namespace
}  // namespace feedline
