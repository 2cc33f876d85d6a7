// The order, the delays and the retries of uploads, with no thread and no source.
#include "write/upload/upload_queue.h"

#include <sys/mman.h>

#include "support/fake_clock.h"
#include "support/scratch.h"
#include "view/cache.h"

namespace feedline::writing {
namespace {

class QueuedUploads : public testing::Test {
 protected:
  using Paths = std::vector<std::string>;

  ChangePtr put(const std::string& path) FL_REQUIRES(kStateLock) {
    const FilePtr file = overlay.add_file({});
    overlay.set_file(overlay.entry_at(path), file);
    return queue.put(file, Ordering::barrier);
  }

  Paths start_after(Duration duration) FL_REQUIRES(kStateLock) {
    clock.advance(duration);
    Instant next = clock.now() + 1h;
    Paths paths;
    for (const ChangePtr& change : queue.start(100, false, next).running) {
      paths.push_back(change->path);
    }
    return paths;
  }

  const Scratch scratch;
  const std::unique_ptr<Cache> cache =
      must(Cache::open({.folder = scratch.path(), .capacity = 64 * kMiB, .memory = 32 * kMiB}));
  const Fd inode_memory{::memfd_create("inodes", 0)};
  const std::unique_ptr<InodeTable> inodes = must(InodeTable::open(inode_memory));
  const WorkspaceOptions options{.write_back = true, .upload_delay = 2s};
  FakeClock clock;
  StateMutex mutex;
  StagingArea staging{scratch.path(), cache->counters().staged_bytes};
  WorkspaceState state;
  StateJournal journal{mutex, state, staging, 64 * kMiB};
  Overlay overlay{state, journal, *inodes, cache->listings(), "origin", "", kRootInode};
  UploadQueue queue{mutex, state.changes, journal, overlay, options, nullptr, clock};
};

TEST_F(QueuedUploads, WaitForTheUploadDelayUnlessHurried) {
  const StateLock lock(mutex);
  put("part-1");
  EXPECT_EQ(start_after(1s), Paths());
  put("part-2");
  EXPECT_EQ(start_after(1s), Paths{"part-1"});
  queue.hurry(false);
  EXPECT_EQ(start_after(0s), Paths{"part-2"});
}

TEST_F(QueuedUploads, OfABatchRunTogetherAndTheirMarkerAfterAllOfThem) {
  const StateLock lock(mutex);
  const Changes shards{put("part-1"), put("part-2")};
  put("_SUCCESS");
  EXPECT_EQ(start_after(2s), (Paths{"part-1", "part-2"}));
  queue.finish(*shards[1]);
  EXPECT_EQ(start_after(0s), Paths());
  queue.finish(*shards[0]);
  EXPECT_EQ(start_after(0s), Paths{"_SUCCESS"});
}

TEST_F(QueuedUploads, BackOffTwiceAsLongAfterEachFailureAndStayInOrderInAnOutage) {
  const StateLock lock(mutex);
  const ChangePtr change = put("one/data");
  put("other/file");
  EXPECT_EQ(start_after(2s), Paths{"one/data"});
  for (const Duration backoff : {1s, 2s, 4s, 8s, 16s, 32s, 64s, 64s}) {
    queue.back_off(*change, {.kind = ErrorKind::unavailable, .message = "no response"});
    EXPECT_EQ(start_after(backoff - 1ms), Paths());
    EXPECT_EQ(start_after(1ms), Paths{"one/data"});
  }
  queue.back_off(*change, {.kind = ErrorKind::denied, .message = "refused"});
  EXPECT_EQ(start_after(0s), Paths{"other/file"});
}

TEST_F(QueuedUploads, AreCancelledOnlyIfNoRequestMayHaveMadeTheObject) {
  const StateLock lock(mutex);
  const ChangePtr interrupted = put("file-1");
  EXPECT_EQ(start_after(2s), Paths{"file-1"});
  queue.on_sent(*interrupted);
  EXPECT_TRUE(queue.requeue_after(*interrupted, cancelled().error()));
  const ChangePtr untouched = put("file-2");
  for (const char* path : {"file-1", "file-2"}) {
    queue.cancel_puts(overlay.entry_at(path), UploadQueue::CancelReason::deleted);
  }
  EXPECT_EQ(interrupted->phase, ChangePhase::queued);
  EXPECT_EQ(untouched->phase, ChangePhase::finished);
}

}  // namespace
}  // namespace feedline::writing
