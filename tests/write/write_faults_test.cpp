// A fault of the disk, a concurrent writer or a killed writer never puts wrong bytes in the source or in the
// cache.
#include "sources/file/file_source.h"
#include "support/write_back.h"

namespace feedline {
namespace {

/// A commit of this size goes into a staging file, and not into the journal.
constexpr std::uint64_t kStagedBytes = 400'000;

void flip_bit_of(const std::string& path, std::string_view bytes) {
  const std::size_t position = must(read_file(path, kGiB)).find(bytes);
  ASSERT_NE(position, std::string::npos);
  must(write_at(must(open_file(path, O_WRONLY)), std::string(1, static_cast<char>(bytes.front() ^ 1)),
                position));
}

TEST(FailedWrites, AreClearedOnlyByRewritingEachByte) {
  writing::FailedWrites failed;
  using Ranges = std::vector<writing::FailedWrites::Range>;
  failed.add(30, 40);
  failed.add(10, 20);
  failed.add(15, 25);
  EXPECT_FALSE(failed.remove(0, 10));
  EXPECT_TRUE(failed.remove(12, 35));
  EXPECT_EQ(failed.ranges, (Ranges{{10, 12}, {35, 40}}));
  for (std::uint64_t start = 100; start < 10'000; start += 2) {
    failed.add(start, start + 1);
  }
  EXPECT_LE(failed.ranges.size(), 256);
  EXPECT_EQ(failed.ranges.front().start, 10);
  EXPECT_EQ(failed.ranges.back().end, 9999);
}

TEST_F(WriteBack, AFileIsCommittedOnlyOnceEachFailedWriteHasBeenRepeated) {
  const std::string piece = noise(kStagedBytes);
  const std::string whole = format_text("{0}{0}{0}{0}", piece);
  for (const bool repeats_both : {false, true}) {
    bucket.put("file", "good");
    mounted.refresh();
    const SimulatedMount::Handle handle = mounted.open("file", Access::overwrite);
    must(mounted.write(handle, 0, piece));
    mounted.disk().set_writes(FaultyDisk::Writes::find_no_space);
    EXPECT_EQ(kind_of(mounted.write(handle, kStagedBytes, piece)), ErrorKind::no_space);
    EXPECT_EQ(kind_of(mounted.write(handle, 2 * kStagedBytes, piece)), ErrorKind::no_space);
    mounted.disk().set_writes(FaultyDisk::Writes::succeed);
    mounted.start_worker();
    must(mounted.write(handle, kStagedBytes, piece));
    must(mounted.write(handle, 3 * kStagedBytes, piece));
    must(repeats_both ? mounted.write(handle, 2 * kStagedBytes, piece) : Result<>());
    EXPECT_EQ(mounted.close(handle).has_value(), repeats_both);
    mounted.sync();
    EXPECT_TRUE(bucket.contents().at("file") == (repeats_both ? whole : "good"));
  }
}

TEST_F(WriteBack, AFailedAppendIsUndoneByTruncating) {
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  must(mounted.write(handle, 0, noise(kStagedBytes)));
  mounted.disk().set_writes(FaultyDisk::Writes::find_no_space);
  EXPECT_FALSE(mounted.write(handle, kStagedBytes, "more"));
  mounted.disk().set_writes(FaultyDisk::Writes::succeed);
  must(mounted->file_ops().resize(handle.inode, kStagedBytes, handle.context));
  must(mounted.close(handle));
  EXPECT_TRUE(mounted.read_file("file") == noise(kStagedBytes));
}

TEST_F(WriteBack, RewritingTheHeaderRepairsNeitherAFailedFlushNorALostLock) {
  bucket.put("file", "good");
  for (const bool loses_lock : {false, true}) {
    const SimulatedMount::Handle handle = mounted.open("file", Access::overwrite);
    must(mounted.write(handle, 0, noise(kStagedBytes)));
    if (loses_lock) {
      mounted->file_ops().on_lock_lost(handle.inode);
    } else {
      mounted.disk().fail_syncs(true);
      EXPECT_FALSE(mounted->file_ops().sync(handle.inode, handle.context));
      mounted.disk().fail_syncs(false);
    }
    must(mounted.write(handle, 0, noise(64 * kKiB, 1)));
    EXPECT_FALSE(mounted.close(handle));
    mounted.sync();
    EXPECT_EQ(bucket.contents(), (Contents{{"file", "good"}}));
  }
}

TEST_F(WriteBack, WhatAFailedFlushOfTheJournalLostIsWrittenAgain) {
  mounted.disk().fail_syncs(true);
  EXPECT_FALSE(mounted.write_file("first", "one"));
  mounted.disk().fail_syncs(false);
  must(mounted.write_file("second", "two"));
  mounted.stop();
  mounted.disk().cut_power();
  mounted.start_daemon();
  EXPECT_EQ(mounted.sync().notices, std::vector<std::string>());
  EXPECT_EQ(bucket.contents(), (Contents{{"first", "one"}, {"second", "two"}}));
}

TEST_F(WriteBack, AnOpenThatTheDiskRefusesTruncatesNothing) {
  bucket.put("file", "good");
  const InodeId inode = mounted.look_up("file").id;
  mounted.disk().set_writes(FaultyDisk::Writes::fail_halfway);
  EXPECT_FALSE(mounted->file_ops().open(inode, Access::overwrite, {.request_id = 1000}));
  EXPECT_FALSE(mounted->namespace_ops().create(kRootInode, "new", 0644, {.request_id = 1001}));
  mounted.disk().set_writes(FaultyDisk::Writes::succeed);
  EXPECT_EQ(mounted.read_file("file"), "good");
  EXPECT_EQ(mounted.list(""), std::set<std::string>{"file"});
}

TEST_F(WriteBack, ABitThatFlipsOnTheDiskIsNeverSentOrServed) {
  mounted.make_folder("small");
  mounted.make_folder("large");
  must(mounted.write_file("large/file", noise(kStagedBytes) + "a large file"));
  mounted.stop();
  flip_bit_of(newest(".bytes"), "a large file");
  mounted.start_daemon();
  must(mounted.write_file("small/file", "a small file"));
  flip_bit_of(newest(".journal"), "a small file");

  const writing::Backlog left = mounted.sync();
  ASSERT_EQ(left.failures.size(), 2);
  EXPECT_TRUE(left.failures.front().cause.contains("damaged"));
  EXPECT_EQ(bucket.contents(), (Contents{{"large/", ""}, {"small/", ""}}));
  std::string out(10, '\0');
  EXPECT_FALSE(mounted->file_ops().read(mounted.look_up("large/file").id, kStagedBytes, out, never_cancel));
}

TEST_F(WriteBack, OverwritingPartOfADamagedRangeDoesNotValidateTheRest) {
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  must(mounted.write(handle, 0, "damaged" + noise(kStagedBytes)));
  flip_bit_of(newest(".bytes"), "damaged");
  EXPECT_FALSE(mounted.write(handle, 100, "patch"));
  EXPECT_FALSE(mounted.close(handle));
}

TEST(AnotherWriter, LosesNothingWhenWeChangeTheModeOfTheOldOne) {
  const Scratch source;
  const std::string path = source.path() + "/file";
  must(replace_file(path, "ours"));
  SimulatedMount mounted([] { return std::make_unique<FileSource>(); }, source.path().substr(1), true, 1h);
  EXPECT_EQ(mounted.read_file("file"), "ours");
  must(replace_file(path, "hers"));
  must(mounted->namespace_ops().set_attributes(mounted.look_up("file").id, {.permissions = 0700}));
  EXPECT_EQ(mounted.sync().notices.size(), 1);
  EXPECT_EQ(mounted.read_file("file"), "hers");
}

TEST_F(WriteBack, AVersionThatSharesOurHeaderIsNotTakenForOurs) {
  for (const std::uint64_t size : {100UL, 3 * kChunkBytes}) {
    const std::string old = "HEAD" + noise(size, 1);
    const std::string theirs = "head" + noise(size, 2);
    bucket.put("file", old);
    mounted.refresh();
    EXPECT_TRUE(mounted.read_file("file") == old);
    const SimulatedMount::Handle handle = mounted.open("file", Access::write);
    must(mounted.write(handle, 0, "head"));
    must(mounted.close(handle));
    bucket.put("file", theirs);
    EXPECT_EQ(mounted.sync().notices.size(), 1);
    EXPECT_TRUE(mounted.read_file("file") == theirs);
    EXPECT_TRUE(contents_without_ids() ==
                (Contents{{"file", theirs}, {"file.conflict", "head" + old.substr(4)}}));
    bucket.erase(bucket.contents().rbegin()->first);
  }
}

/// The old version is only in memory, so all of ours can be sent, but only our header can be compared.
TEST_F(WriteBack, AVersionThatSharesOurHeaderIsAConflictWhenTheCacheHasNoRoom) {
  bucket.put("file", "HEAD of the old one");
  mounted.cache().disk_cache().free_disk_space(0);
  EXPECT_EQ(mounted.read_file("file"), "HEAD of the old one");
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  must(mounted.write(handle, 0, "head"));
  must(mounted.close(handle));
  bucket.put("file", "head of another one");
  EXPECT_EQ(mounted.sync().notices.size(), 1);
  EXPECT_EQ(contents_without_ids(),
            (Contents{{"file", "head of another one"}, {"file.conflict", "head of the old one"}}));
}

TEST_F(WriteBack, AnOpenFileOutlivesItsDeletionJustAfterTheDiskWasFull) {
  const std::string bytes = noise(kStagedBytes);
  bucket.put("file", bytes);
  const SimulatedMount::Handle handle = mounted.open("file", Access::read);
  mounted.cache().disk_cache().free_disk_space(0);
  must(mounted.remove("file"));
  mounted.sync();
  EXPECT_EQ(bucket.contents(), Contents());
  EXPECT_TRUE(mounted.read(handle.inode, 0, kStagedBytes) == bytes);
}

/// The object is too large to be fetched when it is opened.
class HugeObject : public WriteBack {
 protected:
  HugeObject() { bucket.put("file", noise(kSize)); }

  static constexpr std::uint64_t kSize = 65 * kMiB;
};

TEST_F(HugeObject, ThatWasReplacedLeavesOnlyTheBytesThatWereWritten) {
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  must(mounted.write(handle, 10, "our"));
  must(mounted.write(handle, 13, "s"));
  must(mounted.write(handle, kSize, "end"));
  must(mounted->file_ops().sync(handle.inode, handle.context));
  bucket.put("file", "theirs");
  EXPECT_TRUE(mounted.sync().notices.at(0).contains(".at-*"));
  EXPECT_EQ(kind_of(mounted.write(handle, 0, "more")), ErrorKind::stale);
  EXPECT_EQ(kind_of(mounted.close(handle)), ErrorKind::stale);
  EXPECT_EQ(mounted.sync().files, 0);
  EXPECT_EQ(contents_without_ids(), (Contents{{"file", "theirs"},
                                              {"file.conflict.at-10", "ours"},
                                              {format_text("file.conflict.at-{}", kSize), "end"}}));
  EXPECT_EQ(mounted.read_file("file"), "theirs");
}

TEST_F(HugeObject, ThatWasReplacedByOneWithOurHeaderIsAConflict) {
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  must(mounted.write(handle, 0, "head"));
  must(mounted.close(handle));
  bucket.put("file", "head" + noise(kSize - 4, 1));
  EXPECT_EQ(mounted.sync().notices.size(), 1);
  EXPECT_EQ(contents_without_ids().at("file.conflict.at-0"), "head");
}

TEST_F(HugeObject, WhosePatchLostItsResponseIsNoConflict) {
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  must(mounted.write(handle, 0, "head"));
  must(mounted.close(handle));
  bucket.lose_next_response();
  EXPECT_EQ(mounted.sync().notices, std::vector<std::string>());
  EXPECT_TRUE(bucket.contents() == (Contents{{"file", noise(kSize).replace(0, 4, "head")}}));
}

TEST_F(WriteBack, AKilledWriterDoesNotReplaceAnEarlierVersionThatIsStillUnsent) {
  must(mounted.write_file("last.pt", "good"));
  const SimulatedMount::Handle handle = mounted.open("last.pt", Access::overwrite);
  must(mounted.write(handle, 0, "to"));
  mounted.kill_writer(handle);
  EXPECT_EQ(mounted.read_file("last.pt"), "good");
  mounted.start_daemon();
  EXPECT_TRUE(mounted.sync().notices.at(0).contains("last.pt.partial-"));
  EXPECT_EQ(contents_without_ids(), (Contents{{"last.pt", "good"}, {"last.pt.partial", "to"}}));
}

TEST_F(WriteBack, AKilledWriterDoesNotReplaceTheFileOverWhichItsOwnWasRenamed) {
  bucket.put("last.pt", "good");
  const SimulatedMount::Handle handle = mounted.open("last.tmp", Access::write);
  must(mounted.write(handle, 0, "to"));
  must(mounted.rename("last.tmp", "last.pt"));
  mounted.kill_writer(handle);
  mounted.sync();
  EXPECT_EQ(contents_without_ids(), (Contents{{"last.pt", "good"}, {"last.pt.partial", "to"}}));
}

}  // namespace
}  // namespace feedline
