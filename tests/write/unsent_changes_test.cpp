// Which changes wait for one that the source refuses, and how the user retries or discards them.
#include "support/write_back.h"

namespace feedline {
namespace {

class RefusedChange : public WriteBack {
 protected:
  RefusedChange() {
    for (const char* key : {"run/old/data", "run/step/", "other/old", "table/_delta_log/0.json",
                            "table/_SUCCESS", "table/day/part"}) {
      bucket.put(key, std::string_view(key).ends_with('/') ? "" : "old");
    }
  }

  /// After an attempt to send, the state of each change, as "ACTION PATH: STATE".
  std::vector<std::string> unsent_after_sync() {
    mounted.sync();
    std::vector<std::string> lines;
    for (const writing::UnsentChanges::Item& item : mounted->unsent().list("")) {
      lines.push_back(format_text("{} {}: {}", item.action, item.path, item.state));
    }
    return lines;
  }

  Result<writing::UnsentChanges::Discarded> discard(const std::string& path,
                                                    const std::string& save_to = "") {
    return mounted->unsent().discard(path, save_to, never_cancel);
  }

  using Lines = std::vector<std::string>;
};

TEST_F(RefusedChange, HoldsUpMarkersLinksAndDeletionsAndNothingElse) {
  bucket.deny_prefix("run/step/shard");
  must(mounted.write_file("run/step/shard", "data"));
  must(mounted.write_file("run/step/finished", "marker"));
  must(mounted.write_file("run/latest", "step"));
  must(mounted.remove("run/old/data"));
  must(mounted->namespace_ops().make_link(mounted.look_up("other").id, "best", "../run/step", {}));
  must(mounted.write_file("run/step/weights", noise(17 * kMiB)));
  mounted.make_folder("run/next");
  must(mounted.write_file("run/next/shard", "data"));
  must(mounted.write_file("table/day/part", "new"));

  const Lines expected{"put run/step/shard: failed", "put run/step/finished: blocked",
                       "put run/latest: blocked", "delete run/old/data: blocked", "put other/best: blocked"};
  EXPECT_EQ(unsent_after_sync(), expected);
  EXPECT_EQ(mounted->unsent().list("run/latest").at(0).waits_for, "run/step/shard");
  mounted.start_daemon();
  EXPECT_EQ(unsent_after_sync(), expected);

  Lines history;
  bucket.watch([&](const std::string& key, const std::string*) { history.push_back(key); });
  bucket.deny_prefix("");
  EXPECT_EQ(unsent_after_sync(), Lines());
  EXPECT_EQ(history, (Lines{"run/step/shard", "run/step/finished", "run/latest", "run/old/data",
                            "other/best.rclonelink"}));
}

TEST_F(RefusedChange, HoldsUpTheLogOfItsTable) {
  bucket.deny_prefix("table/day/");
  must(mounted.write_file("table/day/new", "rows"));
  must(mounted.write_file("table/_delta_log/1.json", "commit"));
  EXPECT_EQ(unsent_after_sync(),
            (Lines{"put table/day/new: failed", "put table/_delta_log/1.json: blocked"}));
}

TEST_F(RefusedChange, OfADeletionHoldsUpOnlyWhatItsMarkerStandsFor) {
  bucket.deny_prefix("table/_SUCCESS");
  must(mounted.remove("table/_SUCCESS"));
  must(mounted.write_file("table/day/part", "new"));
  must(mounted.write_file("other/old", "new"));
  EXPECT_EQ(unsent_after_sync(), (Lines{"delete table/_SUCCESS: failed", "put table/day/part: blocked"}));
}

TEST_F(RefusedChange, OfThousandsLetsTheNextFolderPass) {
  bucket.deny_prefix("run/");
  for (int number = 0; number < 1100; ++number) {
    must(mounted.write_file(format_text("run/{}.{}", number, number % 2 == 0 ? "jpg" : "json"), "x"));
  }
  must(mounted.write_file("other/new", "passes"));
  EXPECT_EQ(unsent_after_sync().size(), 1100);
  EXPECT_EQ(bucket.contents().at("other/new"), "passes");
}

TEST_F(RefusedChange, IsDiscardedAloneAndSavedFirst) {
  bucket.deny_prefix("other/old");
  const SimulatedMount::Handle handle = mounted.open("other/old", Access::write);
  must(mounted.write(handle, 3, " and new"));
  must(mounted->file_ops().sync(handle.inode, handle.context));
  must(mounted.write_file("other/later", "later"));
  EXPECT_EQ(unsent_after_sync().size(), 2);
  EXPECT_TRUE(discard("other/old").error().message.contains("still being written"));
  must(mounted.close(handle));

  const Scratch saved;
  must(replace_file(saved.path() + "/old", "the user's own"));
  EXPECT_TRUE(discard("other/old", saved.path()).error().message.contains("Nothing was discarded"));
  EXPECT_EQ(must(read_file(saved.path() + "/old", kMiB)), "the user's own");
  EXPECT_EQ(must(discard("other/old", saved.path() + "/empty")).saved_files, 1);
  EXPECT_EQ(must(read_file(saved.path() + "/empty/old", kMiB)), "old and new");

  EXPECT_EQ(mounted.read_file("other/old"), "old");
  mounted.start_daemon();
  EXPECT_EQ(unsent_after_sync(), Lines());
  EXPECT_EQ(bucket.contents().at("other/old"), "old");
  EXPECT_EQ(bucket.contents().at("other/later"), "later");
}

TEST_F(RefusedChange, OfARenameIsDiscardedWithoutDeletingTheOriginal) {
  const Contents before = bucket.contents();
  bucket.deny_prefix("moved");
  must(mounted.rename("table", "moved"));
  EXPECT_FALSE(unsent_after_sync().empty());
  must(discard("moved"));
  EXPECT_EQ(unsent_after_sync(), Lines());
  EXPECT_EQ(bucket.contents(), before);
  EXPECT_EQ(mounted.read_file("table/day/part"), "old");
  EXPECT_EQ(mounted.list(""), (std::set<std::string>{"other", "run", "table"}));
}

TEST_F(WriteBack, DiscardingEndsAnUploadThatGetsNoResponse) {
  must(mounted.write_file("file", "bytes"));
  bucket.stall(1000);
  EXPECT_EQ(kind_of(mounted->unsent().retry(
                "file", [&] { return mounted->unsent().list("").at(0).state == "sending"; })),
            ErrorKind::cancelled);
  EXPECT_EQ(must(mounted->unsent().discard("file", "", never_cancel)).changes, 1);
  bucket.stall(0);
  EXPECT_EQ(mounted.sync().files, 0);
  EXPECT_EQ(bucket.contents(), Contents());
}

}  // namespace
}  // namespace feedline
