#include "sources/file/file_source.h"

#include <climits>
#include <fstream>

#include "support/scratch.h"

namespace feedline {
namespace {

TEST(FileSource, RefusesAPathPastTheKernelsLimit) {
  std::string prefix;
  while (prefix.size() < PATH_MAX) {
    prefix += "deep/";
  }
  const auto source = std::make_unique<FileSource>();
  EXPECT_EQ(kind_of(source->list({.prefix = prefix}, never_cancel)), ErrorKind::too_large);
}

TEST(FileSource, NeverFollowsALinkOutOfItsTree) {
  const Scratch scratch;
  const std::string root = scratch.path().substr(1);
  std::filesystem::create_directories(scratch.path() + "/tree");
  std::ofstream(scratch.path() + "/secret") << "bytes";
  std::filesystem::create_directory_symlink("..", scratch.path() + "/tree/up");
  const auto source = std::make_unique<FileSource>();
  EXPECT_EQ(kind_of(source->stat(root + "/tree/up/secret", never_cancel)), ErrorKind::not_found);
  EXPECT_EQ(kind_of(source->stat(root + "/tree/../secret", never_cancel)), ErrorKind::not_found);
  EXPECT_TRUE(must(source->list({.prefix = root + "/tree/up/"}, never_cancel)).objects.empty());
}

}  // namespace
}  // namespace feedline
