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
    for (const ChangePtr& change : queue.start(1000, false, next).running) {
      paths.push_back(change->path);
    }
    return paths;
  }

  /// What starts together, if each round ends before the next begins.
  std::vector<Paths> rounds() FL_REQUIRES(kStateLock) {
    std::vector<Paths> all;
    for (Paths started = start_after(2s); !started.empty(); started = start_after(0s)) {
      for (const std::string& path : all.emplace_back(std::move(started))) {
        queue.finish(*overlay.entry_at(path).changes.front());
      }
    }
    EXPECT_TRUE(queue.changes().empty());
    return all;
  }

  /// A name that has no digit, and is no hash.
  static std::string word(std::size_t number) {
    constexpr std::size_t kLetters = 20;
    return (number >= kLetters ? word(number / kLetters) : "") + static_cast<char>('g' + (number % kLetters));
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
  put("part-3");
  EXPECT_EQ(start_after(1s), Paths{"part-1"});
  queue.hurry(false);
  EXPECT_EQ(start_after(0s), Paths{"part-2"});
}

TEST_F(QueuedUploads, OfAShortRunStayInOrder) {
  const StateLock lock(mutex);
  Paths paths;
  for (std::size_t index = 1; index < FileRun::kMinLength; ++index) {
    put(paths.emplace_back(word(index)));
  }
  EXPECT_EQ(rounds().size(), paths.size());
}

TEST_F(QueuedUploads, InsideALongRunGoSideBySideWhateverTheirNames) {
  const StateLock lock(mutex);
  for (std::size_t index = 0; index < 150; ++index) {
    put("pairs/" + word(index) + ".jpg");
    put("pairs/" + word(index) + ".json");
  }
  for (std::size_t index = 0; index < 600; ++index) {
    put(format_text("tree/{}/{}/{}.{}", word(index / 40), word(index / 5), word(index),
                    index % 3 == 0 ? "h" : "py"));
  }
  EXPECT_LE(rounds().size(), FileRun::kTailLength + 6);
}

TEST_F(QueuedUploads, ThatMayBeMarkersFollowTheirDataInsideALongRun) {
  const StateLock lock(mutex);
  Paths paths;
  std::vector<std::size_t> markers;
  const auto add = [&](const std::function<std::string(std::size_t)>& sample, const Paths& last)
                       FL_REQUIRES(kStateLock) {
                         for (std::size_t count = 0; count < 40; ++count) {
                           put(paths.emplace_back(sample(paths.size())));
                         }
                         for (const std::string& marker : last) {
                           markers.push_back(paths.size());
                           put(paths.emplace_back(marker));
                         }
                       };
  const auto named_in = [](const std::string& folder) {
    return [=](std::size_t index) { return folder + word(index) + ".jpg"; };
  };
  const auto numbered = [](std::size_t index) { return format_text("e/{}.bin", index); };
  add(named_in("a/"), {"a/ends-its-folder.jpg"});
  add(named_in("b/sub/"), {"b/above.jpg"});
  add(named_in("b/"), {"b/other-extension.txt"});
  add(named_in("b/"), {"b/Finished.jpg", "b/_second.jpg"});
  add(named_in("b/"), {});
  add(numbered, {"e/unnumbered.bin"});
  add(numbered, {"e/9999.bin"});

  std::map<std::string, std::size_t> round_of;
  for (std::size_t round = 0; const Paths& started : rounds()) {
    std::ranges::for_each(started, [&](const std::string& path) { round_of[path] = round; });
    ++round;
  }
  for (const std::size_t marker : markers) {
    for (std::size_t earlier = 0; earlier < marker; ++earlier) {
      if (paths[earlier].starts_with(parent_prefix(paths[marker]))) {
        ASSERT_LT(round_of.at(paths[earlier]), round_of.at(paths[marker]))
            << paths[earlier] << " " << paths[marker];
      }
    }
  }
}

TEST_F(QueuedUploads, AfterAPauseWaitForTheRunBeforeIt) {
  const StateLock lock(mutex);
  for (std::size_t index = 0; index < 100; ++index) {
    clock.advance(index == 50 ? 1s : 0s);
    put((index < 50 ? "first-" : "second-") + word(index));
  }
  bool has_second = false;
  for (const Paths& started : rounds()) {
    const auto seconds =
        std::ranges::count_if(started, [](const std::string& path) { return path.starts_with("second"); });
    has_second = has_second || seconds > 0;
    EXPECT_EQ(seconds, has_second ? started.size() : 0);
  }
}

TEST_F(QueuedUploads, UnderATemporaryNameAreHeldWhileItIsWritten) {
  const StateLock lock(mutex);
  put("step-1.tmp/shard");
  for (int step = 0; step < 5; ++step) {
    EXPECT_EQ(start_after(HeldChanges::kQuietTime - 1s), Paths());
    queue.on_write("step-1.tmp/other");
  }
  queue.on_write("step-2.tmp/other");
  EXPECT_EQ(start_after(HeldChanges::kQuietTime), Paths{"step-1.tmp/shard"});
}

TEST_F(QueuedUploads, UnderATemporaryNameDelayOthersForAMinuteAtMost) {
  const StateLock lock(mutex);
  put("scratch.tmp/file");
  put("checkpoint");
  for (Duration waited = 5s; waited < HeldChanges::kLongestDelayOfOthers; waited += 5s) {
    EXPECT_EQ(start_after(5s), Paths());
    queue.on_write("scratch.tmp/other");
  }
  EXPECT_EQ(start_after(5s), Paths{"scratch.tmp/file"});
}

TEST(ATemporaryName, TellsOfTheFinalOne) {
  const std::map<std::string, std::string> expected{
      {"tmp-root/1.orbax-checkpoint-tmp/state.orbax-checkpoint-tmp-3/d/x.__lock", "tmp-root/1/state/d/x"},
      {"tmp-root/tmp-checkpoint-5/model.tmp", "tmp-root/checkpoint-5/model"},
      {"tmp-root/tmp.pth.tar", "tmp-root/tmp.pth.tar"},
      {"tmp-root/tmpa1b2c3d4/x", "tmp-root/tmpa1b2c3d4/x"}};
  for (const auto& [path, final_path] : expected) {
    EXPECT_NE(temporary_part_of(path, "tmp-root/"), "") << path;
    EXPECT_EQ(expected_final_path(path, "tmp-root/"), final_path);
  }
  for (const char* path : {"tmp-root/tmp/x", "tmp-root/template/x", "tmp-root/.tmp", "tmp-root/123"}) {
    EXPECT_EQ(temporary_part_of(path, "tmp-root/"), "") << path;
  }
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
