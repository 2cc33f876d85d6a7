#include "objects/object_download.h"

#include "objects/object_mutations.h"
#include "support/memory_bucket.h"
#include "support/scratch.h"

namespace feedline {
namespace {

TEST(Download, FinishesWithItsOwnVersionWhenTheObjectIsReplaced) {
  MemoryBucket bucket;
  const Scratch scratch;
  const auto cache =
      must(Cache::open({.folder = scratch.path(), .capacity = 64 * kMiB, .memory = 32 * kMiB}));
  View view(*cache, {{"memory", "reader"}, bucket.source()}, {});
  objects::ObjectMetadataCache metadata;
  const objects::ObjectMutations::Listener listener = [](const std::string&, const std::string&) {};
  objects::ObjectMutations changes(view, metadata, listener, never_cancel);

  // The first lies in a pack, and the second has a file of its own.
  for (const std::uint64_t size : {kChunkBytes, 3 * kChunkBytes}) {
    const std::string old(size, 'o');
    must(changes.put("file", payload_of(old), {}));
    objects::ObjectDownload download(
        view, objects::object_of(view, must(objects::ObjectKeys::find(view, "file", never_cancel))), 0, size);
    std::string received;
    std::string piece(kChunkBytes / 4, '\0');
    while (received.size() < size) {
      must(download.read(piece, never_cancel));
      received += piece;
      must(changes.put("file", payload_of(std::string(size, 'n')), {}));
    }
    EXPECT_TRUE(received == old);
  }
}

}  // namespace
}  // namespace feedline
