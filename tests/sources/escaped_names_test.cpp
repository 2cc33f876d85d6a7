#include "sources/escaped_names.h"

#include <ranges>

#include "metadata/folder_lister.h"
#include "metadata/name_prober.h"
#include "support/memory_bucket.h"
#include "support/simulated_mount.h"

namespace feedline {
namespace {

using BytesByName = std::map<std::string, std::string>;

std::string repeated(std::string_view text, std::size_t count) {
  std::string result;
  while (count-- > 0) {
    result += text;
  }
  return result;
}

ListingPage list_in_one_page(Source& source, const std::string& prefix) {
  return must(must(list_folder(source, prefix, {}, never_cancel)).value().read_all());
}

/// Each file's and link's path, with the bytes that it reads as. It also checks that probes and listings of
/// siblings agree.
void read_tree(Source& source, const std::string& prefix, BytesByName& files) {
  const ListingPage listing = list_in_one_page(source, prefix);
  for (std::size_t index = 0; index < listing.size(); ++index) {
    const ListingEntry entry = listing.at(index);
    const std::string path = prefix + entry.name + (entry.kind == EntryKind::folder ? "/" : "");
    ASSERT_TRUE(is_valid_name(entry.name) && is_utf8(entry.name)) << printable(path);
    EXPECT_TRUE(is_spelled_as_listed(path)) << printable(path);
    const ListingEntry probed =
        must(NameProber(source).probe(prefix, entry.name, never_cancel)).value_or(ListingEntry());
    EXPECT_EQ(std::tie(probed.name, probed.kind, probed.version),
              std::tie(entry.name, entry.kind, entry.version));
    if (entry.kind == EntryKind::folder) {
      for (const auto& [folder, ahead] : must(list_siblings(source, path, never_cancel))) {
        EXPECT_EQ(ahead.fingerprint(), list_in_one_page(source, folder).fingerprint());
      }
      read_tree(source, path, files);
      continue;
    }
    const Object object = object_for("", prefix, entry);
    must(source.read(
        {.key = object.key, .version = object.version, .size = object.size, .length = object.size},
        append_to(files[object.key]), never_cancel));
  }
}

TEST(EscapedNames, EveryObjectShowsOnceAndReadsAsItself) {
  const std::vector<std::string> parts = {"",
                                          ".",
                                          "..",
                                          "a",
                                          "%00",
                                          std::string("n\0l", 3),
                                          ".feedline-notes",
                                          "feedline~name~a",
                                          "feedline~file~a",
                                          "feedline~part~",
                                          repeated("x", 200),
                                          repeated("x", 250),
                                          repeated("x", 256),
                                          repeated("x", 200) + repeated("y", 300),
                                          "z" + repeated("\u2603", 100),
                                          repeated("%", 260)};
  std::mt19937_64 random(1);  // NOLINT(*-msc*, bugprone-random-generator-seed)
  MemoryBucket bucket;
  for (int count = 0; count < 150; ++count) {
    std::string key = parts[random() % parts.size()];
    key += random() % 3 == 0 ? "" : '/' + parts[random() % parts.size()];
    key += random() % 4 == 0 ? kLinkSuffix : "";
    if (!key.empty()) {
      bucket.put(key, std::to_string(count));
    }
  }
  BytesByName files;
  read_tree(*with_escaped_names(bucket.source()), "", files);
  BytesByName by_key;
  for (const auto& [path, bytes] : files) {
    EXPECT_TRUE(by_key.emplace(key_of_path(path), bytes).second) << printable(path);
  }
  EXPECT_TRUE(by_key == bucket.contents());
}

TEST(EscapedNames, AreAsDocumentedAndLeaveOtherNamesAlone) {
  MemoryBucket bucket;
  const std::string long_name = repeated("x", 250);
  for (const std::string& key :
       std::vector<std::string>{"a//1.jpg", "/root", "./b", "both", "both/in", "twin", "twin.rclonelink",
                                "marker/", "100%25", "feedline~other~", long_name + ".rclonelink",
                                long_name + "-more.jpg", ".feedline-upload-1", ".feedline-claim-a"}) {
    bucket.put(key, "bytes");
  }
  bucket.put("empty/", "");
  BytesByName files;
  read_tree(*with_escaped_names(bucket.source()), "", files);
  const std::set<std::string> expected = {
      "a/feedline~name~/1.jpg",
      "feedline~name~/root",
      "feedline~name~./b",
      "feedline~file~both",
      "both/in",
      "twin",
      "feedline~link~twin.rclonelink",
      "marker/feedline~file~",
      "100%25",
      "feedline~other~",
      long_name + ".rclonelink",
      "feedline~part~" + repeated("x", 200) + "/feedline~name~" + repeated("x", 50) + "-more.jpg"};
  EXPECT_EQ(files | std::views::keys | std::ranges::to<std::set>(), expected);
}

class EscapedWrites : public testing::Test {
 protected:
  EscapedWrites() {
    for (const auto& [key, bytes] : objects) {
      bucket.put(key, bytes);
    }
  }

  const std::string head = repeated("x", 200);
  const std::string long_key = "top/" + head + repeated("y", 100);
  const std::string long_path = "top/feedline~part~" + head + "/feedline~name~" + repeated("y", 100);
  BytesByName objects = {{"top/a//1.jpg", "one"},
                         {"top/both", "file"},
                         {"top/both/in", "inner"},
                         {long_key, "long"},
                         {"top/" + head, "head"}};
  MemoryBucket bucket;
  SimulatedMount mounted{[this] { return bucket.source(); }, "", false, 0s};

  /// Without the folders' markers.
  BytesByName stored() {
    EXPECT_EQ(mounted.sync().files, 0U);
    BytesByName contents = bucket.contents();
    std::erase_if(contents,
                  [](const auto& object) { return object.first.ends_with('/') && object.second.empty(); });
    return contents;
  }
};

TEST_F(EscapedWrites, GoToTheRealKeys) {
  must(mounted.write_file("top/a/feedline~name~/1.jpg", objects["top/a//1.jpg"] = "new"));
  must(mounted.write_file("top/a/feedline~name~/2.jpg", objects["top/a//2.jpg"] = "two"));
  must(mounted.write_file("top/feedline~file~both", objects["top/both"] = "changed"));
  must(mounted.rename(long_path, "top/short"));
  objects["top/short"] = objects.extract(long_key).mapped();
  // The folder stands for the start of a name, which is also the whole name of another object.
  must(mounted->namespace_ops().remove_folder(mounted.look_up("top").id, "feedline~part~" + head, {}));
  EXPECT_EQ(stored(), objects);

  must(mounted.remove("top/feedline~file~both"));
  objects.erase("top/both");
  EXPECT_EQ(stored(), objects);
}

TEST_F(EscapedWrites, MoveWithTheirFolder) {
  must(mounted.rename("top", "moved"));
  BytesByName moved;
  for (const auto& [key, bytes] : objects) {
    moved["moved" + key.substr(3)] = bytes;
  }
  EXPECT_EQ(stored(), moved);
}

TEST_F(EscapedWrites, NeverMoveAnObjectOntoItself) {
  must(mounted.rename("top/both", "top/folder"));
  objects["top/folder/in"] = objects.extract("top/both/in").mapped();
  // Each pair is two names of one object, so it may be refused or do nothing.
  std::ignore = mounted.rename("top/feedline~file~both", "top/both");
  EXPECT_EQ(stored(), objects);
  for (const char* other : {"top/folder/feedline~file~in", "top/folder/feedline~name~in"}) {
    std::ignore = mounted.rename("top/folder/in", other);
    EXPECT_EQ(stored(), objects) << other;
  }
  EXPECT_EQ(kind_of(mounted.rename("top/folder", "top/feedline~name~folder")), ErrorKind::usage);
  EXPECT_EQ(kind_of(mounted.rename("top/folder", "top/feedline~file~folder")), ErrorKind::usage);
}

TEST_F(EscapedWrites, CannotLeadOutOfTheirFolderOrMakeAHiddenObject) {
  for (const char* name : {"top/feedline~name~..", "top/feedline~name~.",
                           "top/feedline~name~.feedline-attributes", "feedline~name~"}) {
    EXPECT_EQ(kind_of(mounted.rename("top/both", name)), ErrorKind::usage) << name;
  }
  EXPECT_EQ(key_of_path("top/feedline~name~..%2Fx"), "top/..%2Fx");
}

TEST(EscapedNames, StillFindAFileWhenItsClashIsOver) {
  MemoryBucket bucket;
  bucket.put("both", "file");
  SimulatedMount mounted([&] { return bucket.source(); }, "", false, 0s);
  EXPECT_EQ(mounted.list(""), std::set<std::string>{"both"});
  EXPECT_EQ(mounted.read_file("feedline~file~both"), "file");
  EXPECT_EQ(mounted.read_file("feedline~link~both"), "(missing)");
  EXPECT_EQ(mounted.read_file("feedline~name~both"), "(missing)");
}

TEST(EscapedNames, AreNotHiddenByAListingOfAnEarlierRelease) {
  MemoryBucket bucket;
  bucket.put("file", "bytes");
  const Scratch scratch;
  const auto count_names = [&] {
    const auto cache =
        must(Cache::open({.folder = scratch.path(), .capacity = 64 * kMiB, .memory = 32 * kMiB}));
    View view(*cache, {{"memory", "reader"}, bucket.source()}, {.ttl = kForever});
    return must(view.catalog().list("", never_cancel)).listing->size();
  };
  EXPECT_EQ(count_names(), 1U);
  bucket.put("/file", "bytes");
  EXPECT_EQ(count_names(), 1U);

  // Such a listing's stamp is four numbers and nothing more.
  auto catalog = must(Database::open({.path = scratch.path() + "/catalog.db", .large_values = true}));
  catalog->for_each("S", [&](const std::string& row, const std::string& stamp) {
    catalog->put(row, stamp.substr(0, 4 * sizeof(std::uint64_t)));
    return true;
  });
  catalog.reset();
  EXPECT_EQ(count_names(), 2U);
  const std::uint64_t requests = bucket.requests();
  EXPECT_EQ(count_names(), 2U);
  EXPECT_EQ(bucket.requests(), requests);
}

}  // namespace
}  // namespace feedline
