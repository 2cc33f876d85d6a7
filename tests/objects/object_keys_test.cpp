#include "objects/object_keys.h"

#include "support/memory_bucket.h"
#include "support/scratch.h"

namespace feedline {
namespace {

/// What S3 lists, by its definition.
std::vector<std::string> expected_for(const std::set<std::string>& keys, const objects::KeyQuery& query) {
  std::set<std::string> names;
  for (const std::string& key : keys) {
    const std::size_t found =
        query.delimiter.empty() ? std::string::npos : key.find(query.delimiter, query.prefix.size());
    if (key.starts_with(query.prefix)) {
      names.insert(key.substr(0, found == std::string::npos ? found : found + query.delimiter.size()));
    }
  }
  return {names.begin(), names.end()};
}

using Choices = std::vector<std::string>;

/// Makes keys of the `folders` and the `names`, and lists them by the `prefixes`.
void expect_listings_of_s3(const Choices& folders, const Choices& names, const Choices& prefixes) {
  std::mt19937_64 random(1);  // NOLINT(*-msc*, bugprone-random-generator-seed)
  const auto any_of = [&](const Choices& choices) { return choices[random() % choices.size()]; };
  MemoryBucket bucket;
  std::set<std::string> keys;
  while (keys.size() < 70) {
    std::string key;
    for (std::uint64_t depth = random() % 4; depth > 0; --depth) {
      key += any_of(folders);
    }
    key += any_of(names);
    if (!key.empty()) {
      const bool is_marker = key.ends_with('/') && random() % 2 == 0;
      bucket.put("root/" + *keys.insert(key).first, is_marker ? "" : "bytes");
    }
  }
  const Scratch scratch;
  const auto cache =
      must(Cache::open({.folder = scratch.path(), .capacity = 64 * kMiB, .memory = 32 * kMiB}));
  View view(*cache, {{"memory", "reader"}, bucket.source()}, {.path = "root"});
  objects::ObjectKeys lister;

  for (int round = 0; round < 150; ++round) {
    objects::KeyQuery query{
        .prefix = any_of(prefixes), .delimiter = any_of({"", "/", "-", "/a"}), .limit = 1 + (random() % 9)};
    const std::vector<std::string> expected = expected_for(keys, query);
    std::vector<std::string> found;
    do {
      const objects::KeyPage page = must(lister.list(view, query, never_cancel));
      const std::size_t start = found.size();
      found.append_range(page.common_prefixes);
      for (const ObjectInfo& object : page.objects) {
        EXPECT_EQ(must(objects::ObjectKeys::find(view, found.emplace_back(object.key), never_cancel)).version,
                  object.version);
      }
      std::ranges::sort(std::span(found).subspan(start));
      query.after = page.last;
    } while (!query.after.empty() && found.size() <= keys.size());
    ASSERT_EQ(found, expected) << query.prefix << " by " << query.delimiter << " in pages of " << query.limit;
  }
}

TEST(Keys, AreListedAsS3WouldAtAnyPageSize) {
  expect_listings_of_s3({"a/", "a-/", "a0/", "b/"}, {"a!", "a.x", "a-b", "a1", "c", "link.rclonelink", ""},
                        {"", "a", "a/", "a/a", "a-/b/", "b/a0", "missing/", "a//", "../"});
}

TEST(Keys, ThatAMountEscapesHaveTheirRealNames) {
  const std::string stem(230, 'l');
  expect_listings_of_s3({"a/", "/", "../", "feedline~name~a/", stem + std::string(40, 'm') + '/'},
                        {"a", "a.rclonelink", ".", "", ".feedline-notes", "feedline~file~a", stem + 'b',
                         stem + 'z', stem + std::string(30, 'a'), stem + std::string(300, 'c')},
                        {"", "a", "a/", "a//", "/", "../", "feedline~", "l", stem, stem + "cc"});
}

}  // namespace
}  // namespace feedline
