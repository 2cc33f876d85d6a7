// A request that waits for the disk or for room holds up no other, and can be cancelled.
#include <thread>

#include "base/promise.h"
#include "support/write_back.h"

namespace feedline {
namespace {

/// Holds up the disk's next write or flush of a file with this ending.
class DiskPause {
 public:
  DiskPause(FaultyDisk& disk, FaultyDisk::Call call, std::string ending) : disk_(disk) {
    disk.before_calls(
        [state = state_, call, ending = std::move(ending)](FaultyDisk::Call made, const std::string& path) {
          if (made == call && path.ends_with(ending) && !state->is_used.exchange(true)) {
            state->reached.set_value(true);
            std::ignore = state->resumed.wait(never_cancel);
          }
        });
  }
  DiskPause(DiskPause&&) = delete;
  ~DiskPause() {
    disk_.before_calls(nullptr);
    state_->resumed.set_value(true);
  }

  void wait_until_reached() { std::ignore = state_->reached.wait(never_cancel); }

 private:
  struct State {
    std::atomic<bool> is_used = false;
    Promise<bool> reached;
    Promise<bool> resumed;
  };

  FaultyDisk& disk_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

class SlowDisk : public WriteBack {
 protected:
  SlowDisk() {
    bucket.put("listed", "theirs");
    mounted.refresh();
    must(mounted.write_file("small", "ours"));
    must(mounted.write_file("large", large));
  }

  void expect_readers_go_on() {
    EXPECT_EQ(mounted.list("").count("small"), 1);
    for (const auto& [path, bytes] : Contents{{"listed", "theirs"}, {"small", "ours"}, {"large", large}}) {
      const SimulatedMount::Handle reader = mounted.open(path, Access::read);
      EXPECT_TRUE(mounted.read(reader.inode, 0, kMiB) == bytes);
      mounted->file_ops().release(reader.inode, reader.context.request_id, false);
    }
  }

  const std::string large = noise(400'000);
};

TEST_F(SlowDisk, HoldsUpNoReaderWhileTheJournalIsAppendedTo) {
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  std::jthread writer;
  DiskPause pause(mounted.disk(), FaultyDisk::Call::write, ".journal");
  writer = std::jthread([&] { must(mounted.write(handle, 0, "bytes")); });
  pause.wait_until_reached();
  expect_readers_go_on();
}

TEST_F(SlowDisk, HoldsUpNoReaderWhileASegmentIsStarted) {
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  std::atomic<bool> has_started = false;
  std::jthread writer;
  // Without a staging file, only a new segment makes the folder flush.
  DiskPause pause(mounted.disk(), FaultyDisk::Call::sync, "/unsent");
  writer = std::jthread([&] {
    while (!has_started) {
      must(mounted.write(handle, 0, noise(100'000)));
    }
  });
  pause.wait_until_reached();
  has_started = true;
  expect_readers_go_on();
}

TEST_F(SlowDisk, HoldsUpOnlyTheFileWhoseStagingFileIsBeingMade) {
  SimulatedMount::Handle handle = mounted.open("file", Access::write);
  must(mounted.write(handle, 0, "these move out of the journal"));
  std::jthread writer;
  DiskPause pause(mounted.disk(), FaultyDisk::Call::write, ".bytes");
  writer = std::jthread([&, handle] { must(mounted.write(handle, 100, large)); });
  pause.wait_until_reached();
  expect_readers_go_on();
  must(mounted.write_file("other", large));

  handle.context.cancel = [] { return true; };
  EXPECT_EQ(kind_of(mounted.write(handle, 0, "more")), ErrorKind::cancelled);
  EXPECT_EQ(kind_of(mounted->file_ops().sync(handle.inode, handle.context)), ErrorKind::cancelled);
}

TEST_F(SlowDisk, LetsWritesGoOnDuringAFlushAndACloseBeCancelled) {
  std::jthread closer;
  DiskPause pause(mounted.disk(), FaultyDisk::Call::sync, ".journal");
  closer = std::jthread([&] { must(mounted.write_file("first", "1")); });
  pause.wait_until_reached();
  SimulatedMount::Handle handle = mounted.open("second", Access::write);
  must(mounted.write(handle, 0, "2"));
  handle.context.cancel = [] { return true; };
  EXPECT_EQ(kind_of(mounted.close(handle)), ErrorKind::cancelled);
}

TEST_F(WriteBack, WhatConcurrentWritersHaveClosedSurvivesAPowerCut) {
  constexpr std::uint64_t kWriters = 16;
  constexpr std::uint64_t kFilesEach = 8;
  const auto path_of = [](std::uint64_t number) { return format_text("file-{}", number); };
  // Together the small files fill more than a segment.
  const auto bytes_of_file = [](std::uint64_t number) {
    return noise(number % 8 == 0 ? 300'000 : 90'000, number);
  };
  FiberGroup writers;
  for (std::uint64_t writer = 0; writer < kWriters; ++writer) {
    writers.spawn([&, writer] {
      for (std::uint64_t number = writer * kFilesEach; number < (writer + 1) * kFilesEach; ++number) {
        EXPECT_TRUE(mounted.write_file(path_of(number) + ".tmp", bytes_of_file(number)));
        EXPECT_TRUE(mounted.rename(path_of(number) + ".tmp", path_of(number)));
      }
    });
  }
  writers.join();
  mounted.stop();
  mounted.disk().cut_power();
  mounted.start_daemon();
  EXPECT_EQ(mounted.sync().notices, std::vector<std::string>());
  const Contents contents = bucket.contents();
  ASSERT_EQ(contents.size(), kWriters * kFilesEach);
  for (std::uint64_t number = 0; number < contents.size(); ++number) {
    EXPECT_TRUE(contents.at(path_of(number)) == bytes_of_file(number));
  }
}

TEST(AFullCache, MakesWritersWaitAfterTheirWritesAndLetsThemBeCancelled) {
  constexpr std::uint64_t kCapacity = 32 * kMiB;
  constexpr std::size_t kWriters = 40;
  MemoryBucket bucket;
  SimulatedMount mounted([&] { return bucket.source(); }, "", true, 1h, kCapacity);
  std::vector<SimulatedMount::Handle> handles;
  while (handles.size() < kWriters) {
    handles.push_back(mounted.open(format_text("file-{}", handles.size()), Access::write));
  }
  bucket.stall(1000);
  must(mounted.write_file("unsent", "an upload that could make room"));

  const std::string bytes = noise(300 * kKiB);
  std::atomic<bool> is_killed = false;
  std::atomic<std::size_t> waiting = 0;
  FiberGroup writers;
  for (const SimulatedMount::Handle& handle : handles) {
    writers.spawn([&] {
      bool has_waited = false;
      for (std::uint64_t offset = 0; !is_killed; offset += bytes.size()) {
        EXPECT_TRUE(mounted.write(handle, offset, bytes));
        mounted->file_ops().wait_for_room(bytes.size(), [&] {
          waiting += std::exchange(has_waited, true) ? 0 : 1;
          return is_killed.load();
        });
      }
    });
  }
  EXPECT_FALSE(sleep_for(kForever, [&] { return waiting == kWriters; }));
  EXPECT_GT(mounted.cache().counters().staged_bytes, kCapacity / 4);
  EXPECT_LE(mounted.cache().disk_cache().totals().used, kCapacity);
  is_killed = true;
}

TEST(AFullCache, LetsWritersGoOnAsUploadsMakeRoom) {
  constexpr std::uint64_t kCapacity = 8 * kMiB;
  MemoryBucket bucket;
  SimulatedMount mounted([&] { return bucket.source(); }, "", true, 1h, kCapacity);
  const std::string bytes = noise(500'000);
  FiberGroup writers;
  for (int writer = 0; writer < 4; ++writer) {
    writers.spawn([&, writer] {
      for (int file = 0; file < 10; ++file) {
        const SimulatedMount::Handle handle = mounted.open(format_text("{}-{}", writer, file), Access::write);
        EXPECT_TRUE(mounted.write(handle, 0, bytes));
        mounted->file_ops().wait_for_room(bytes.size(), never_cancel);
        EXPECT_LE(mounted.cache().counters().staged_bytes, kCapacity);
        EXPECT_TRUE(mounted.close(handle));
      }
    });
  }
  writers.join();
  mounted.sync();
  EXPECT_EQ(bucket.contents().size(), 40);
}

}  // namespace
}  // namespace feedline
