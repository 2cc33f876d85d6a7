// Files that are larger than the cache.
#include "support/write_back.h"

namespace feedline {
namespace {

void write_in_steps(SimulatedMount& mounted, const SimulatedMount::Handle& handle, std::string_view bytes,
                    std::uint64_t capacity) {
  for (std::uint64_t offset = 0; offset < bytes.size(); offset += kMiB) {
    must(mounted.write(handle, offset, bytes.substr(offset, kMiB)));
    mounted->file_ops().wait_for_room(kMiB, never_cancel);
    ASSERT_LE(mounted.cache().counters().staged_bytes, capacity);
  }
}

TEST(AFileLargerThanTheCache, CanBePatchedAndReadBackAndOutlivesKills) {
  for (const std::uint64_t capacity : {4 * kMiB, 24 * kMiB}) {
    MemoryBucket bucket;
    SimulatedMount mounted([&] { return bucket.source(); }, "", true, 1h, capacity);
    std::string bytes = noise((3 * capacity) + 11);
    const SimulatedMount::Handle handle = mounted.open("file", Access::write);
    write_in_steps(mounted, handle, bytes, capacity);
    mounted.start_worker();
    for (const std::uint64_t offset : {std::uint64_t{3}, capacity + 70'000}) {
      must(mounted.write(handle, offset, "patch"));
      bytes.replace(offset, 5, "patch");
    }
    EXPECT_TRUE(mounted.read_file("file") == bytes);
    must(mounted.close(handle));
    EXPECT_FALSE(bucket.contents().contains("file"));
    mounted.stop();
    mounted.disk().cut_power();
    mounted.start_daemon();
    EXPECT_EQ(mounted.sync().files, 0);
    EXPECT_TRUE(bucket.contents() == (Contents{{"file", bytes}}));
    EXPECT_EQ(bucket.open_uploads(), 0);
  }
}

TEST(AFileLargerThanTheCache, LeavesNothingBehindIfItIsNeverClosed) {
  MemoryBucket bucket;
  SimulatedMount mounted([&] { return bucket.source(); }, "", true, 1h, 4 * kMiB);
  write_in_steps(mounted, mounted.open("file", Access::write), noise(9 * kMiB), 4 * kMiB);
  EXPECT_FALSE(bucket.contents().empty());
  EXPECT_EQ(mounted.list(""), std::set<std::string>{"file"});
  mounted.start_daemon();
  mounted.sync();
  EXPECT_TRUE(bucket.contents().empty());
}

TEST_F(WriteBack, AFileWhoseSpilledBytesWereDeletedIsNotSent) {
  bucket.put("file", "good");
  const SimulatedMount::Handle handle = mounted.open("file", Access::overwrite);
  must(mounted.write(handle, 0, noise(kMiB)));
  mounted.spill();
  must(mounted.close(handle));
  bucket.erase(bucket.contents().begin()->first);
  EXPECT_TRUE(mounted.sync().failures.at(0).cause.contains("someone has deleted"));
  EXPECT_EQ(bucket.contents(), (Contents{{"file", "good"}}));
}

}  // namespace
}  // namespace feedline
