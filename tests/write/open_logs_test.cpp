#include "support/write_back.h"

namespace feedline {
namespace {

TEST_F(WriteBack, AnOpenFileIsSentOnlyIfItIsALog) {
  for (const char* name : {"train.log", "results.csv"}) {
    bucket.put(name, "earlier\n");
  }
  const std::string binary("\x01\0\n", 3);
  const Contents logs{
      {"train.log", "step 1\n"}, {"events.out.tfevents.1.host", binary}, {"output", "\x1b[1m10%\r"}};
  Contents all{{"results.csv", "a,b\n"}, {"model.pt", binary}, {"model.out", binary},
               {"config.json", "{\n"},   {"one-line", "xxxx"}, {"rows.tmp", "a,b\n"}};
  all.insert_range(logs);
  for (const auto& [name, bytes] : all) {
    must(mounted.write(mounted.open(name, Access::overwrite), 0, bytes));
  }
  const SimulatedMount::Handle patched = mounted.open("patched.log", Access::write);
  must(mounted.write(patched, 0, "header\n"));
  must(mounted.write(patched, 0, "H"));

  EXPECT_TRUE(mounted->file_ops().logs_to_commit().empty());
  std::ranges::for_each(mounted->file_ops().logs_to_commit(0s),
                        [&](InodeId log) { mounted->file_ops().commit_log(log); });
  mounted.sync();
  Contents expected = logs;
  expected["results.csv"] = "earlier\n";
  EXPECT_EQ(bucket.contents(), expected);
}

TEST(ReadWrite, TheCloseOfALogWaitsForItsLastCommit) {
  MemoryBucket bucket;
  SimulatedMount mounted([&] { return bucket.source(); }, "", false, 1h);
  const SimulatedMount::Handle handle = mounted.open("train.log", Access::write);
  must(mounted.write(handle, 0, "step 1\n"));
  bucket.deny(true);
  mounted->file_ops().commit_log(handle.inode);
  EXPECT_EQ(kind_of(mounted.close(handle)), ErrorKind::denied);
}

TEST_F(WriteBack, AppendsSendAboutWhatWasAppended) {
  for (const std::uint64_t size : {(6 * kMiB) + 1, (31 * kMiB) + 7}) {
    std::string log = noise(size);
    bucket.put("log", log);
    mounted.start_daemon();
    const std::uint64_t before = bucket.received_bytes();
    for (int line = 0; line < 3; ++line) {
      const SimulatedMount::Handle handle = mounted.open("log", Access::write);
      must(mounted.write(handle, log.size(), noise(1000, line)));
      log += noise(1000, line);
      must(mounted.close(handle));
      mounted.sync();
    }
    EXPECT_TRUE(bucket.contents().at("log") == log);
    EXPECT_LT(bucket.received_bytes() - before, 3100);
  }
}

}  // namespace
}  // namespace feedline
