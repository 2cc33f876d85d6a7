#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/units.h"

namespace feedline {

/// The unit in which objects are fetched and kept. On its own it takes a cloud bucket about as long to
/// send as to answer at all, so a random read wastes little.
inline constexpr std::uint64_t kChunkBytes = kMiB;

/// Chunks are fetched ahead in aligned groups. At 80 MB/s and 20 ms, a request for one is sending for
/// five sixths of its time.
inline constexpr std::uint64_t kChunksPerGroup = 8;

/// Adjacent chunks of an object.
struct ChunkRange {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
};

/// One version of one object.
struct Object {
  std::string origin;
  std::string key;
  std::string version;
  std::uint64_t size = 0;

  [[nodiscard]] bool is_small() const { return size <= kChunkBytes; }
  [[nodiscard]] std::uint64_t chunks() const { return divide_up(size, kChunkBytes); }

  /// The size of `count` chunks from `first` on.
  [[nodiscard]] std::uint64_t bytes_in(std::uint64_t first, std::uint64_t count = 1) const {
    return std::min(count * kChunkBytes, size - (first * kChunkBytes));
  }

  /// What lies within the object of a run that begins there.
  [[nodiscard]] ChunkRange clamped(ChunkRange run) const {
    return {.first = run.first, .count = std::min(run.count, chunks() - run.first)};
  }

  /// Equal only for the same bytes.
  [[nodiscard]] std::string id() const { return format_text("{}/{}{}{}", origin, key, '\0', version); }
};

/// The folder that holds a key or a folder, as a prefix: "a/b" and "a/b/" give "a/", and "a" gives "".
inline std::string_view parent_prefix(std::string_view path) {
  return path.substr(0, path.size() < 2 ? 0 : path.rfind('/', path.size() - 2) + 1);
}

/// "a/b" gives "a/b/", and "" gives "".
inline std::string as_prefix(std::string_view path) {
  return std::string(path).append(path.empty() ? "" : "/");
}

}  // namespace feedline
