// What an index has beyond its file system. docs/volume-format.md has the layout.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/units.h"
#include "volumes/erofs/erofs_format.h"

namespace feedline::volume {

inline constexpr std::uint32_t kFormat = 1;

using erofs::kBlockBytes;

/// A file is cut into pieces of this size, which are shared, fetched and checked each by itself.
inline constexpr std::uint64_t kPieceBytes = kMiB;

/// One request fetches a pack, and is sending for five sixths of its time.
inline constexpr std::uint64_t kPackBytes = 8 * kMiB;

/// A file up to this size lies in the index. A block of its own would be sixteen times as large.
inline constexpr std::uint64_t kInlineBytes = 256;

/// Each is an option of the kernel's mount, and all of those have to fit one page.
inline constexpr std::size_t kMaxSegments = 128;

/// Names a build, and the segment and the index that it has made.
using BuildId = std::uint64_t;

/// Of an inode.
using Nid = std::uint64_t;

/// The start of a SHA-256.
using ContentHash = std::array<char, 24>;

struct Piece {
  ContentHash hash{};
  std::uint64_t checksum = 0;
  std::uint32_t block = 0;  ///< In its segment.
  std::uint32_t bytes = 0;

  [[nodiscard]] std::uint64_t offset() const { return block * kBlockBytes; }
  [[nodiscard]] std::uint64_t end() const { return offset() + (divide_up(bytes, kBlockBytes) * kBlockBytes); }
};

/// A range of a segment. Its pieces are those of the index up to the next pack's first.
struct Pack {
  ContentHash hash{};  ///< Of the hashes of all pieces that it was made of.
  std::uint32_t block = 0;
  std::uint32_t blocks = 0;
  std::uint32_t first_piece = 0;
  std::uint32_t segment = 0;

  [[nodiscard]] std::uint64_t offset() const { return block * kBlockBytes; }
  [[nodiscard]] std::uint64_t bytes() const { return blocks * kBlockBytes; }
};

/// Which version of its source a file was made from.
struct SourceStamp {
  Nid inode = 0;
  std::uint64_t value = 0;
};

/// The end of an index. The tables lie between the file system and this, in this order.
struct IndexTrailer {
  std::uint64_t file_system_bytes = 0;
  std::uint64_t pieces = 0;
  std::uint64_t packs = 0;
  std::uint64_t segments = 0;
  std::uint64_t stamps = 0;
  std::uint32_t format = kFormat;
  std::array<char, 4> magic{'F', 'L', 'V', 'I'};
};

ContentHash hash_content(std::string_view bytes);

/// Without its place.
Piece describe_piece(std::string_view bytes);

bool is_intact(const Piece& piece, std::string_view bytes);

std::string name_of(BuildId id);
std::string name_of(const ContentHash& hash);

}  // namespace feedline::volume
