#pragma once

#include "support/memory_bucket.h"
#include "support/simulated_mount.h"

namespace feedline {

using Access = writing::FileOps::OpenMode;
using Contents = std::map<std::string, std::string>;

/// A workspace that sends nothing until it is synced.
class WriteBack : public testing::Test {
 protected:
  /// The workspace's newest staging file with this extension.
  [[nodiscard]] std::string newest(std::string_view extension) const {
    std::vector<std::filesystem::path> files;
    std::ranges::copy_if(std::filesystem::directory_iterator(mounted.folder()), std::back_inserter(files),
                         [&](const auto& file) { return file.path().extension() == extension; });
    return std::ranges::max(files, {}, [](const auto& path) { return std::stoul(path.stem()); });
  }

  /// The bucket's objects, with the random part of each name left out.
  Contents contents_without_ids() {
    constexpr std::size_t kIdLength = 9;
    Contents contents;
    for (const auto& [whole_key, bytes] : bucket.contents()) {
      std::string key = whole_key;
      for (const std::string_view word : {".conflict", ".partial"}) {
        key = key.contains(word) ? key.erase(key.find(word) + word.size(), kIdLength) : key;
      }
      EXPECT_TRUE(contents.emplace(key, bytes).second) << key;
    }
    return contents;
  }

  MemoryBucket bucket;
  SimulatedMount mounted{[this] { return bucket.source(); }, "", true, 1h};
};

}  // namespace feedline
