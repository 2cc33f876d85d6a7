#include "frontends/snapshotter/snapshotter.h"

#include "support/scratch.h"

namespace feedline::snapshotter {
namespace {

TEST(Snapshotter, FollowsContainerdsRulesAndSurvivesARestart) {
  const Scratch scratch;
  const auto cache = must(Cache::open({.folder = scratch.path(), .capacity = kGiB, .memory = 32 * kMiB}));
  volume::Repositories repositories(*cache, 32 * kMiB, {});
  image::Images images(
      {.repositories = repositories, .layers_in_snapshots = [] { return std::set<std::string>(); }});
  const std::string folder = scratch.path() + "/snapshots";
  std::optional<Snapshotter> snapshots(std::in_place, folder, images, true);

  const auto first = must(snapshots->prepare({.name = "unpacking"}, never_cancel));
  EXPECT_EQ(first.type, "bind");
  EXPECT_EQ(kind_of(snapshots->prepare({.name = "early", .parent = "unpacking"}, never_cancel)),
            ErrorKind::usage);
  must(snapshots->commit("unpacking", "base", "", {{"a.b/c", "1,2"}}));
  const auto top = must(snapshots->prepare({.name = "top", .parent = "base"}, never_cancel));
  EXPECT_EQ(top.options.back(), "lowerdir=" + first.source);
  EXPECT_EQ(
      must(snapshots->prepare({.name = "view", .parent = "base", .kind = SnapshotKind::view}, never_cancel))
          .source,
      first.source);
  must(snapshots->update("top", {{"x", "y"}, {"ignored", "z"}}, {"labels.x"}));
  must(make_private_folder(folder + "/9/fs"));

  snapshots.emplace(folder, images, true);
  EXPECT_EQ(must(snapshots->mount_of("top")).options, top.options);
  EXPECT_EQ(must(snapshots->find("top")).labels, (Labels{{"x", "y"}}));
  EXPECT_EQ(must(snapshots->list({R"(labels."a.b/c"=="1,2",parent=="")", "kind==view"})).size(), 2);
  EXPECT_EQ(kind_of(snapshots->prepare({.name = "top"}, never_cancel)), ErrorKind::exists);
  EXPECT_EQ(kind_of(snapshots->remove("base")), ErrorKind::not_empty);
  for (const char* name : {"top", "view", "base"}) {
    must(snapshots->remove(name));
  }
  EXPECT_EQ(kind_of(snapshots->find("unpacking")), ErrorKind::not_found);
  must(snapshots->clean_up(never_cancel));
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

}  // namespace
}  // namespace feedline::snapshotter
