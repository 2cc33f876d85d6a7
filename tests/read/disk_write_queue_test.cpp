#include "read/disk_write_queue.h"

#include "support/read_path.h"

namespace feedline {
namespace {

/// Its disk takes nothing until `resume_disk`.
class StalledDiskTest : public testing::Test, public ReadPath {
 public:
  using IfSlow = DiskWriteQueue::IfSlow;

  StalledDiskTest() {
    for (unsigned writer = 0; writer < limits.writers_per_disk; ++writer) {
      must(queue.admit(1, IfSlow::wait, never_cancel));
      Promise<bool> started;
      queue.push(1, [&] {
        started.set_value(true);
        resumed.wait(never_cancel);
      });
      started.wait(never_cancel);
    }
  }
  ~StalledDiskTest() override { resume_disk(); }

  void resume_disk() {
    resumed.set_value(true);
    queue.drain(never_cancel);
  }

  Result<std::string> read(std::uint64_t chunk) {
    ReadOutput out(kChunkBytes);
    FL_TRY(fetcher.read(object, chunk * kChunkBytes, out, passing_time));
    return std::string(out.take_slice().bytes);
  }

  [[nodiscard]] std::string expected(std::uint64_t chunk) const {
    return bytes.substr(chunk * kChunkBytes, kChunkBytes);
  }

  const std::uint64_t queue_chunks = limits.write_queue_bytes / kChunkBytes;
  const std::string bytes = noise((queue_chunks + 4) * kChunkBytes);
  const Object object = put("file", bytes);
  DiskWriteQueue& queue = resources.write_queue_of(object);
  Promise<bool> resumed;
  const Cancel passing_time = [this] {
    clock.advance(100ms);
    return false;
  };
};

TEST_F(StalledDiskTest, AChunkIsReadBeforeItIsWrittenAndIsFetchedOnce) {
  EXPECT_EQ(must(read(0)), expected(0));
  EXPECT_FALSE(disk_cache->contains(object, 0));
  std::string again(10, '\0');
  EXPECT_TRUE(must(fetcher.read_cached(object, 5, again, never_cancel)));
  EXPECT_EQ(again, bytes.substr(5, 10));
  resume_disk();
  EXPECT_TRUE(disk_cache->contains(object, 0));
  EXPECT_EQ(source.take_reads(), Reads{"file 0+1"});
}

TEST_F(StalledDiskTest, AReaderBypassesTheDiskOnceItsQueueIsFull) {
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    ASSERT_EQ(must(read(chunk)), expected(chunk));
  }
  EXPECT_TRUE(queue.was_slow());
  resume_disk();
  EXPECT_TRUE(disk_cache->contains(object, 0));
  EXPECT_FALSE(disk_cache->contains(object, object.chunks() - 1));
}

TEST_F(StalledDiskTest, ReadaheadWaitsInMemoryForItsReader) {
  const Fetcher::FetchOptions readahead{.allow_overflow = true, .is_for_reader = true};
  EXPECT_EQ(must(fetcher.fetch(object, {.count = object.chunks()}, readahead, passing_time)),
            Fetcher::FetchStatus::slow_disk);
  source.take_reads();
  EXPECT_EQ(must(read(object.chunks() - 1)), expected(object.chunks() - 1));
  EXPECT_EQ(source.take_reads(), Reads());
}

TEST_F(StalledDiskTest, APreloadWaitsForTheDiskAndLosesNothing) {
  const Cancel resume_when_slow = [&] {
    if (queue.was_slow()) {
      resumed.set_value(true);
    }
    return passing_time();
  };
  EXPECT_EQ(must(fetcher.fetch(object, {.count = object.chunks()}, {}, resume_when_slow)),
            Fetcher::FetchStatus::cached);
  EXPECT_TRUE(fetcher.is_fully_cached(object));
}

TEST(DiskWriteQueue, WritersThatOnlyLackAProcessorAreNoSlowDisk) {
  FakeClock clock;
  DiskWriteQueue queue(2, 1, clock);
  for (int write = 0; write < 25; ++write) {
    ASSERT_TRUE(must(queue.admit(2, DiskWriteQueue::IfSlow::bypass, never_cancel)));
    queue.push(2, [&] {
      for (const Duration end = runnable_time_of_this_thread() + 10ms;
           runnable_time_of_this_thread() < end;) {
      }
      clock.advance(10ms);
    });
  }
  EXPECT_FALSE(queue.was_slow());
}

}  // namespace
}  // namespace feedline
