#include "sources/huggingface/commit_tree.h"

#include <gtest/gtest.h>

namespace feedline::hub {
namespace {

std::vector<std::string> names_in_pages_of_one(const CommitTree& tree, const std::string& prefix,
                                               bool recursive) {
  std::vector<std::string> names;
  for (ListPage page{.next_token = ""}; names.empty() || !page.next_token.empty();) {
    page = tree.list({.prefix = prefix, .recursive = recursive, .limit = 1}, page.next_token, {});
    names.push_back(page.objects.empty() ? page.folders.at(0) : page.objects.at(0).key);
  }
  return names;
}

TEST(CommitTree, ListsEachFolderFromTheRecursivePages) {
  CommitTree tree;
  tree.add(
      {.objects = {{.key = "a/b/c"}, {.key = "a.txt"}}, .folders = {"a/", "a/b/"}, .next_token = "more"});
  EXPECT_EQ(tree.state(), CommitTree::State::incomplete);
  tree.add({.objects = {{.key = "a/d"}, {.key = "a0"}}});
  ASSERT_EQ(tree.state(), CommitTree::State::complete);
  using Names = std::vector<std::string>;
  EXPECT_EQ(names_in_pages_of_one(tree, "", false), (Names{"a.txt", "a/", "a0"}));
  EXPECT_EQ(names_in_pages_of_one(tree, "a/", false), (Names{"a/b/", "a/d"}));
  EXPECT_EQ(names_in_pages_of_one(tree, "a/", true), (Names{"a/b/c", "a/d"}));
}

TEST(CommitTree, IsAbandonedIfTheServerHasListedOnlyTheTopFolder) {
  CommitTree tree;
  tree.add({.objects = {{.key = "a.txt"}}, .folders = {"a/"}});
  EXPECT_EQ(tree.state(), CommitTree::State::abandoned);
}

}  // namespace
}  // namespace feedline::hub
