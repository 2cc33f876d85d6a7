#include <ranges>

#include "images/layer_tree.h"
#include "images/registry_client.h"
#include "support/volume_indexes.h"

namespace feedline::image {
namespace {

TarEntry file_at(std::string path) {
  return {.path = std::move(path), .inode = {.mode = S_IFREG | 0644}};
}

TarEntry link_at(std::string path, std::string target) {
  return {.path = std::move(path), .inode = {.mode = S_IFLNK}, .content = std::move(target)};
}

TEST(ImageName, IsCompletedAsDockerDoes) {
  const std::string digest = "sha256:" + std::string(64, 'a');
  const std::map<std::string, std::string> names{
      {"ubuntu", "docker.io/library/ubuntu:latest"},
      {" Org/App:V1\r\n", "docker.io/org/app:V1"},
      {"index.docker.io/ubuntu:22.04", "docker.io/library/ubuntu:22.04"},
      {"localhost/app", "localhost/app:latest"},
      {"[::1]:5000/a/b/c/", "[::1]:5000/a/b/c:latest"},
      {"host:5000/app@" + digest, "host:5000/app@" + digest}};
  for (const auto& [typed, whole] : names) {
    EXPECT_EQ(must(parse_reference(typed)).text(), whole);
  }
  EXPECT_EQ(must(parse_platform("Linux/aarch64/v8")).text(), "linux/arm64");
}

TEST(RegistryChallenge, MayHaveCommasInQuotes) {
  const std::map<std::string, std::string> expected{
      {"", "bearer"}, {"realm", "https://a/b?c=d"}, {"scope", "x:pull,push"}, {"service", "s"}};
  EXPECT_EQ(parse_challenge(R"(Bearer Realm="https://a/b?c=d", scope="x:pull,push",service=s)"), expected);
}

TEST(Layers, NoPathLeadsOutOfTheTree) {
  LayerTree tree({});
  for (const TarEntry& entry : {file_at("../../a"), link_at("up", "../../.."), file_at("up/b"),
                                link_at("top", "/c/../d"), file_at("top/e"), file_at("/")}) {
    must(tree.add(entry));
  }
  const auto index = volume::index_from([&](volume::IndexWriter& writer) { must(tree.write(writer)); });
  EXPECT_EQ(volume::inodes_of(*index) | std::views::keys | std::ranges::to<std::vector>(),
            (std::vector<std::string>{"", "a", "b", "d", "d/e", "top", "up"}));
}

TEST(Layers, RefuseWhatNoFileSystemWouldTake) {
  LayerTree tree({});
  must(tree.add(link_at("loop", "loop")));
  must(tree.add(file_at("file")));
  for (const char* path : {"loop/a", "file/a", ".wh.", "a/.wh..."}) {
    EXPECT_FALSE(tree.add(file_at(path))) << path;
  }
  EXPECT_FALSE(tree.add(file_at(std::string(256, 'n'))));
  EXPECT_FALSE(tree.add({.path = "link", .hard_link_to = "a"}));
}

}  // namespace
}  // namespace feedline::image
