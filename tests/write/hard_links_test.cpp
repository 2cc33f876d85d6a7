#include "support/write_back.h"

namespace feedline {
namespace {

/// A link to a file this large doesn't wait for the source.
constexpr std::uint64_t kLinkedBytes = (17 * kMiB) + 3;

TEST_F(WriteBack, ALinkIsACopyOfWhatTheFileHadThenAndItsBytesAreSentOnce) {
  const std::string bytes = noise(kLinkedBytes);
  must(mounted.write_file("last", bytes));
  must(mounted.link("last", "best"));
  must(mounted.link("best", "epoch-1"));
  must(mounted.write_file("last", "next"));
  EXPECT_EQ(kind_of(mounted.link("last", "best")), ErrorKind::exists);
  mounted.start_daemon();
  EXPECT_TRUE(mounted.read_file("epoch-1") == bytes);
  EXPECT_EQ(mounted.sync().files, 0);
  EXPECT_TRUE(bucket.contents() == (Contents{{"last", "next"}, {"best", bytes}, {"epoch-1", bytes}}));
  EXPECT_EQ(bucket.received_bytes(), kLinkedBytes + 4);
}

TEST_F(WriteBack, ALinkOutlivesTheRenameAndTheDeletionOfItsOriginal) {
  const std::string bytes = noise(kLinkedBytes);
  bucket.put("first", bytes);
  must(mounted.rename("first", "second"));
  must(mounted.link("second", "link"));
  must(mounted.remove("second"));
  EXPECT_EQ(mounted.sync().notices.size(), 0);
  EXPECT_TRUE(bucket.contents() == (Contents{{"link", bytes}}));
}

TEST_F(WriteBack, ALinkOntoANameThatAnotherMachineHasTakenFailsEvenWithTheSameBytes) {
  for (const std::string& bytes : {std::string("commit"), noise(kLinkedBytes)}) {
    const std::string name = format_text("version-{}", bytes.size());
    must(mounted.write_file("staged", bytes));
    mounted.list("");
    bucket.put(name, bytes);
    EXPECT_EQ(kind_of(mounted.link("staged", name)), ErrorKind::exists);
    EXPECT_TRUE(mounted.read_file(name) == bytes);
    must(mounted.remove("staged"));
  }
  EXPECT_EQ(mounted.sync().notices.size(), 0);
  EXPECT_EQ(bucket.contents().size(), 2);
}

TEST_F(WriteBack, ALinkWhoseResponseIsLostSucceeds) {
  must(mounted.write_file("staged", "commit"));
  mounted.sync();
  bucket.lose_next_response();
  must(mounted.link("staged", "version-1"));
  EXPECT_EQ(bucket.contents(), (Contents{{"staged", "commit"}, {"version-1", "commit"}}));
}

TEST_F(WriteBack, TheLinksOfATreeAndOfGitDoNotWaitForTheSource) {
  Contents expected{{"linked/", ""}};
  mounted.make_folder("linked");
  for (std::size_t number = 0; number < writing::FileRun::kMinLength + 2; ++number) {
    const std::string name = std::to_string(number);
    must(mounted.write_file(name, name));
    must(mounted.link(name, "linked/" + name));
    expected[name] = expected["linked/" + name] = name;
  }
  const std::string digest(40, 'a');
  must(mounted.write_file("tmp_obj", expected[digest] = "object"));
  must(mounted.link("tmp_obj", digest));
  must(mounted.remove("tmp_obj"));
  EXPECT_EQ(bucket.contents().size(), expected.size() - 5);
  mounted.start_daemon();
  mounted.sync();
  EXPECT_EQ(bucket.contents(), expected);
}

TEST_F(WriteBack, ARefusedLinkKeepsItsOriginalInTheSource) {
  const std::string bytes = noise(kLinkedBytes);
  bucket.put("original", bytes);
  bucket.deny_prefix("link");
  must(mounted.link("original", "link"));
  must(mounted.write_file("original", noise(kLinkedBytes, 2)));
  EXPECT_EQ(mounted.sync().failures.size(), 1);
  bucket.deny_prefix("");
  EXPECT_EQ(mounted.sync().files, 0);
  EXPECT_TRUE(bucket.contents() == (Contents{{"original", noise(kLinkedBytes, 2)}, {"link", bytes}}));
}

}  // namespace
}  // namespace feedline
