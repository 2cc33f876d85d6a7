#include "objects/object_mutations.h"

#include "support/memory_bucket.h"
#include "support/scratch.h"

namespace feedline::objects {
namespace {

class ObjectsInParts : public testing::Test {
 protected:
  /// Too large for one request, and each part differs from the others.
  static std::string large_bytes() {
    std::string letters;
    for (char letter = 'a'; letter < 'f'; ++letter) {
      letters.append(7 * kMiB, letter);
    }
    return letters;
  }

  const std::string bytes = large_bytes();
  MemoryBucket bucket;
  const Scratch scratch;
  const std::unique_ptr<Cache> cache =
      must(Cache::open({.folder = scratch.path(), .capacity = 256 * kMiB, .memory = 32 * kMiB}));
  View view{*cache, {{"memory", "reader"}, bucket.source()}, {}};
  ObjectMetadataCache metadata;
  const ObjectMutations::Listener listener = [](const std::string&, const std::string&) {};
  ObjectMutations mutations{view, metadata, listener, never_cancel};
};

TEST_F(ObjectsInParts, ArePutOverAnUnlistedVersionAndCopied) {
  bucket.put("original", "unlisted");
  must(mutations.put("original", payload_of(bytes), {}));
  const Object original = object_of(view, must(ObjectKeys::find(view, "original", never_cancel)));
  must(mutations.copy("copy", view, original, {}));
  EXPECT_TRUE(bucket.contents() ==
              (std::map<std::string, std::string>{{"copy", bytes}, {"original", bytes}}));
  EXPECT_EQ(bucket.open_uploads(), 0U);
}

TEST_F(ObjectsInParts, LeaveNoUploadBehindWhenTheirConditionFails) {
  bucket.put("taken", "theirs");
  const WriteOptions if_missing{.condition = [](const std::string& version) { return version.empty(); }};
  EXPECT_TRUE(failed_as(mutations.put("taken", payload_of(bytes), if_missing), ErrorKind::exists));
  EXPECT_TRUE(bucket.contents().at("taken") == "theirs");
  EXPECT_EQ(bucket.open_uploads(), 0U);
}

}  // namespace
}  // namespace feedline::objects
