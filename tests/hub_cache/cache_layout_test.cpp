#include "hub_cache/cache_layout.h"

#include <gtest/gtest.h>

namespace feedline::hub_cache {
namespace {

using Kind = CachePath::Kind;

TEST(CacheLayout, NamesRepositoriesOfEachType) {
  for (const auto& [folder, repository] :
       std::vector<std::pair<std::string, std::string>>{{"models--Owner--Name-1.5_b", "Owner/Name-1.5_b"},
                                                        {"models--gpt2", "gpt2"},
                                                        {"datasets--owner--name", "datasets/owner/name"},
                                                        {"spaces--owner--name", "spaces/owner/name"},
                                                        {"kernels--owner--name", "kernels/owner/name"},
                                                        {"buckets--owner--name", ""},
                                                        {"models", ""},
                                                        {"models--", ""},
                                                        {"models--owner--", ""},
                                                        {"models--a--b--c", ""},
                                                        {"models--a--b@main", ""},
                                                        {"models--a--b ", ""},
                                                        {"models--a--b?c", ""},
                                                        {"models--..--b", ""},
                                                        {"models--a--" + std::string(97, 'b'), ""}}) {
    EXPECT_EQ(parse_cache_path(folder).repository, repository) << folder;
  }
}

TEST(CacheLayout, LeavesToClientsWhatTheHubCannotGive) {
  const std::string commit(40, 'a');
  for (const auto& [rest, kind] :
       std::vector<std::pair<std::string, Kind>>{{"refs", Kind::folder},
                                                 {"refs/main", Kind::ref},
                                                 {"refs/refs/pr/1", Kind::ref},
                                                 {"refs/" + commit, Kind::other},
                                                 {"refs/main.0123abcd.tmp", Kind::other},
                                                 {"snapshots/" + commit, Kind::snapshot},
                                                 {"snapshots/main", Kind::other},
                                                 {".no_exist/" + commit + "/a/b.json", Kind::absence},
                                                 {"trees/" + commit + ".json", Kind::tree},
                                                 {"trees/tmp123.tmp", Kind::other},
                                                 {"blobs/" + commit, Kind::other}}) {
    EXPECT_EQ(parse_cache_path("models--a--b/" + rest).kind, kind) << rest;
  }
}

}  // namespace
}  // namespace feedline::hub_cache
