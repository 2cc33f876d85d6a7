#include <fcntl.h>

#include "base/packing.h"
#include "support/write_back.h"

namespace feedline {
namespace {

using writing::pattern_of;

TEST(UploadBatches, AreOfPathsThatDifferOnlyInTheirNumbers) {
  EXPECT_EQ(pattern_of("run/part-00009.bin", false), pattern_of("run/part-10.bin", false));
  EXPECT_EQ(pattern_of("3/9f86d081884c.jpg", false), pattern_of("17/deadbeefcafe.jpg", false));
  EXPECT_NE(pattern_of("run/part-1.bin", false), pattern_of("run/part-1.done", false));
  EXPECT_NE(pattern_of("run/part-1", false), pattern_of("run/part-2", true));
  EXPECT_NE(pattern_of("add", false), pattern_of("bed", false));
}

TEST_F(WriteBack, AMarkerFollowsItsDataThroughFaultsAndARestart) {
  std::vector<std::string> history;
  bucket.watch([&](const std::string& key, const std::string*) { history.push_back(key); });
  for (int shard = 0; shard < 20; ++shard) {
    must(mounted.write_file(format_text("shard-{}", shard), "data"));
  }
  must(mounted.write_file("marker.tmp", "done"));
  must(mounted.rename("marker.tmp", "marker"));
  bucket.set_fault_share(0.2);
  mounted.start_daemon();
  EXPECT_EQ(mounted.sync().files, 0);
  ASSERT_EQ(history.size(), 21);
  EXPECT_EQ(history.back(), "marker");
}

TEST_F(WriteBack, ARefusedFileHoldsUpItsFolderUntilItIsDeleted) {
  must(mounted.write_file("first", "1"));
  must(mounted.write_file("second", "22"));
  bucket.deny(true);
  const writing::Backlog left = mounted.sync();
  ASSERT_EQ(left.failures.size(), 1);
  EXPECT_EQ(left.failures.front().path, "first");
  EXPECT_EQ(left.waiting, std::vector<std::string>{"second"});
  EXPECT_EQ(left.bytes, 3);

  bucket.deny(false);
  must(mounted.remove("first"));
  EXPECT_EQ(mounted.sync().files, 0);
  EXPECT_EQ(bucket.contents(), (Contents{{"second", "22"}}));
}

TEST_F(WriteBack, ADeletionLeavesSomeoneElsesNewVersion) {
  bucket.put("file", "old");
  must(mounted.remove("file"));
  bucket.put("file", "theirs");
  EXPECT_EQ(mounted.sync().notices.size(), 1);
  EXPECT_EQ(mounted.read_file("file"), "theirs");
}

TEST_F(WriteBack, AFileThatSomeoneElseDeletedComesBack) {
  bucket.put("file", "old");
  must(mounted.write_file("file", "ours"));
  bucket.erase("file");
  EXPECT_EQ(mounted.sync().notices.size(), 0);
  EXPECT_EQ(bucket.contents(), (Contents{{"file", "ours"}}));
}

TEST_F(WriteBack, AnOpenFileGoesOnUnderItsOtherNameAfterAConflict) {
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  must(mounted->file_ops().write(handle.inode, 0, "one", handle.context));
  must(mounted->file_ops().sync(handle.inode, handle.context));
  bucket.put("file", "theirs");
  EXPECT_EQ(mounted.sync().notices.size(), 1);
  must(mounted->file_ops().write(handle.inode, 3, " two", handle.context));
  must(mounted.close(handle));
  EXPECT_EQ(mounted.sync().notices.size(), 0);

  const Contents contents = bucket.contents();
  ASSERT_EQ(contents.size(), 2);
  EXPECT_EQ(mounted.read_file("file"), "theirs");
  EXPECT_TRUE(contents.rbegin()->first.starts_with("file.conflict-"));
  EXPECT_EQ(contents.rbegin()->second, "one two");
}

TEST_F(WriteBack, ALargeFileIsChangedAndMovedWithoutBeingFetched) {
  std::string bytes = noise(70 * kMiB);
  const SimulatedMount::Handle handle = mounted.open("file", Access::write);
  for (std::uint64_t offset = 0; offset < bytes.size(); offset += kMiB) {
    must(mounted->file_ops().write(handle.inode, offset, std::string_view(bytes).substr(offset, kMiB),
                                   handle.context));
  }
  for (const std::uint64_t offset : {5UL, 20 * kMiB, bytes.size()}) {
    must(mounted->file_ops().write(handle.inode, offset, "again", handle.context));
    bytes.replace(offset, 5, "again");
    must(mounted->file_ops().sync(handle.inode, handle.context));
    mounted.sync();
  }
  must(mounted.close(handle));
  must(mounted.rename("file", "moved"));
  mounted.sync();
  EXPECT_TRUE(bucket.contents() == (Contents{{"moved", bytes}}));
  EXPECT_TRUE(mounted.read_file("moved") == bytes);
  EXPECT_EQ(bucket.sent_bytes(), 0);
  EXPECT_EQ(bucket.open_uploads(), 0);
}

TEST_F(WriteBack, AJournalThatIsTruncatedAnywhereOpensAsOfSomeEarlierMoment) {
  bucket.deny(true);
  must(mounted.write_file("old", "first"));
  must(mounted.rename("old", "new"));
  mounted.stop();
  const std::string path = newest(".journal");
  const std::string whole = must(read_file(path, kGiB));
  const Scratch backup;
  std::filesystem::copy(mounted.folder(), backup.path());

  std::vector<std::set<std::string>> seen;
  for (std::size_t size = 0; size < whole.find_last_not_of('\0') + 200; size += 61) {
    std::filesystem::remove_all(mounted.folder());
    std::filesystem::copy(backup.path(), mounted.folder());
    std::filesystem::resize_file(path, size);
    mounted.start_daemon();
    if (const std::set<std::string> names = mounted.list(""); seen.empty() || seen.back() != names) {
      seen.push_back(names);
      EXPECT_TRUE(names.empty() || mounted.read_file(*names.begin()) == "first");
    }
    mounted.stop();
  }
  EXPECT_EQ(seen, (std::vector<std::set<std::string>>{{}, {"old"}, {"new"}}));
}

TEST_F(WriteBack, DamageToTheJournalIsReportedAndACopyIsSaved) {
  for (const char* name : {"one", "two", "three"}) {
    must(mounted.write_file(name, format_text("the bytes of {}", name)));
  }
  mounted.stop();
  const std::string path = newest(".journal");
  must(write_at(must(open_file(path, O_WRONLY)), "X", must(read_file(path, kGiB)).find("bytes of two")));
  mounted.start_daemon();
  const std::string notice = mounted.sync().notices.at(0);
  EXPECT_EQ(bucket.contents(), (Contents{{"one", "the bytes of one"}}));
  const std::string copy = notice.substr(notice.rfind(' ') + 1) + path.substr(path.rfind('/'));
  EXPECT_TRUE(must(read_file(copy, kGiB)).contains("the bytes of three"));
}

TEST_F(WriteBack, AJournalOfALaterReleaseIsRefusedAndLeftAlone) {
  must(mounted.write_file("file", "bytes"));
  mounted.stop();
  const Fd journal = must(open_file(newest(".journal"), O_WRONLY));
  must(write_at(journal, pack(writing::Journal::kFormat + 1), 4));
  EXPECT_THROW(mounted.start_daemon(), std::runtime_error);
  must(write_at(journal, pack(writing::Journal::kFormat), 4));
  mounted.start_daemon();
  EXPECT_EQ(mounted.read_file("file"), "bytes");
}

TEST(ReadWrite, ARefusedChangeLeavesTheNamesAsTheyWere) {
  MemoryBucket bucket;
  const Contents contents{{"a", "1"}, {"b", "2"}, {"folder/c", "3"}};
  for (const auto& [key, bytes] : contents) {
    bucket.put(key, bytes);
  }
  SimulatedMount mounted([&] { return bucket.source(); }, "", false, 1h);
  bucket.deny(true);
  EXPECT_EQ(kind_of(mounted.write_file("a", "new")), ErrorKind::denied);
  EXPECT_EQ(kind_of(mounted.write_file("new", "new")), ErrorKind::denied);
  EXPECT_EQ(kind_of(mounted.rename("a", "b")), ErrorKind::denied);
  EXPECT_EQ(kind_of(mounted.rename("folder", "moved")), ErrorKind::denied);
  EXPECT_EQ(kind_of(mounted.remove("folder/c")), ErrorKind::denied);
  EXPECT_EQ(kind_of(mounted->namespace_ops().make_folder(kRootInode, "made", 0755, {})), ErrorKind::denied);

  EXPECT_EQ(mounted.list(""), (std::set<std::string>{"a", "b", "folder"}));
  for (const auto& [key, bytes] : contents) {
    EXPECT_EQ(mounted.read_file(key), bytes);
  }
  bucket.deny(false);
  must(mounted.rename("folder", "moved"));
  mounted.make_folder("made");
  EXPECT_EQ(bucket.contents(),
            (Contents{{"a", "1"}, {"b", "2"}, {"made/", ""}, {"moved/", ""}, {"moved/c", "3"}}));
}

}  // namespace
}  // namespace feedline
