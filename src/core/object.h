// This folder has the few types that every layer of the cache uses: an object and its chunks, and the
// scheduler that starts a source's requests in order of priority. It depends only on base/.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/units.h"

namespace feedline {

/// The unit in which objects are fetched and cached. A cloud bucket takes about as long to send one chunk as
/// to begin its response, so a random read wastes little.
inline constexpr std::uint64_t kChunkBytes = kMiB;

/// Chunks are prefetched in aligned chunk groups. At 80 MB/s and 20 ms of latency, a request for one chunk
/// group transfers bytes for five sixths of its time.
inline constexpr std::uint64_t kChunksPerGroup = 8;

/// The folder that holds a key or a folder, as a prefix: "a/b" and "a/b/" give "a/", and "a" gives "".
inline std::string_view parent_prefix(std::string_view path) {
  return path.substr(0, path.size() < 2 ? 0 : path.rfind('/', path.size() - 2) + 1);
}

/// "a/b" gives "a/b/", and "" gives "".
inline std::string as_prefix(std::string_view path) {
  return std::string(path).append(path.empty() ? "" : "/");
}

/// Adjacent chunks of an object.
struct ChunkRange {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
};

/// Adjacent bytes of an object.
struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;

  [[nodiscard]] std::uint64_t end() const { return offset + length; }
  [[nodiscard]] bool contains(ByteRange other) const {
    return offset <= other.offset && other.end() <= end();
  }

  /// The bytes that both ranges have.
  [[nodiscard]] ByteRange overlap(ByteRange other) const {
    const std::uint64_t start = std::max(offset, other.offset);
    return {.offset = start, .length = std::max(start, std::min(end(), other.end())) - start};
  }

  [[nodiscard]] ByteRange within_chunk(std::uint64_t chunk) const {
    return overlap({.offset = chunk * kChunkBytes, .length = kChunkBytes});
  }

  /// The chunks that the range touches.
  [[nodiscard]] ChunkRange chunks() const {
    return {.first = offset / kChunkBytes, .count = divide_up(end(), kChunkBytes) - (offset / kChunkBytes)};
  }
};

/// One version of one object.
struct Object {
  std::string origin;
  std::string key;
  std::string version;
  std::uint64_t size = 0;

  /// The key without its folder.
  [[nodiscard]] std::string_view name() const {
    return std::string_view(key).substr(parent_prefix(key).size());
  }

  [[nodiscard]] bool is_small() const { return size <= kChunkBytes; }
  [[nodiscard]] std::uint64_t chunks() const { return divide_up(size, kChunkBytes); }

  /// The size of `count` chunks from `first` on.
  [[nodiscard]] std::uint64_t bytes_in(std::uint64_t first, std::uint64_t count = 1) const {
    return std::min(count * kChunkBytes, size - (first * kChunkBytes));
  }

  [[nodiscard]] ByteRange bytes_of(ChunkRange range) const {
    return {.offset = range.first * kChunkBytes, .length = bytes_in(range.first, range.count)};
  }

  [[nodiscard]] bool is_whole_chunks(ByteRange range) const {
    return range.contains(bytes_of(range.chunks()));
  }

  /// Cuts `range` off at the object's end. The range must begin within the object.
  [[nodiscard]] ChunkRange clamped(ChunkRange range) const {
    return {.first = range.first, .count = std::min(range.count, chunks() - range.first)};
  }

  /// Two objects have the same ID only if they have the same bytes.
  [[nodiscard]] std::string id() const { return format_text("{}/{}{}{}", origin, key, '\0', version); }
};

}  // namespace feedline
