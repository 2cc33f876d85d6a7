// The tables that follow the EROFS image in an index. docs/volume-format.md has the layout.
//
// A file's bytes are cut into pieces. A build appends its new pieces to its own segment, which the kernel
// sees as a device. A segment is uploaded and fetched in packs, each a run of pieces.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/units.h"
#include "volumes/erofs/erofs_format.h"

namespace feedline::volume {

inline constexpr std::uint32_t kFormat = 1;

using erofs::kBlockBytes;

/// A file is cut into pieces of this size. A piece is the unit of deduplication, fetching and checking.
inline constexpr std::uint64_t kPieceBytes = kMiB;

/// One request fetches a pack. At this size, five sixths of a request's time go to the transfer.
inline constexpr std::uint64_t kPackBytes = 8 * kMiB;

/// A file up to this size lies in the index. A block of its own would be sixteen times as large.
inline constexpr std::uint64_t kInlineBytes = 256;

/// Each segment is an option of the kernel's mount, and all options have to fit one page.
inline constexpr std::size_t kMaxSegments = 128;

/// Identifies a build, and also the segment and the index that the build made.
using BuildId = std::uint64_t;

/// An inode's number, as EROFS calls it.
using Nid = std::uint64_t;

/// The first 24 bytes of a SHA-256.
using ContentHash = std::array<char, 24>;

struct Piece {
  ContentHash hash{};
  std::uint64_t checksum = 0;
  std::uint32_t block = 0;  ///< The first block, within the piece's segment.
  std::uint32_t bytes = 0;

  [[nodiscard]] std::uint64_t offset() const { return block * kBlockBytes; }
  [[nodiscard]] std::uint64_t end() const { return offset() + (divide_up(bytes, kBlockBytes) * kBlockBytes); }
};

/// A range of a segment. Its pieces run from `first_piece` up to the next pack's `first_piece`.
struct Pack {
  ContentHash hash{};  ///< A hash of the hashes of all pieces that the pack was built from.
  std::uint32_t block = 0;
  std::uint32_t blocks = 0;
  std::uint32_t first_piece = 0;
  std::uint32_t segment = 0;

  [[nodiscard]] std::uint64_t offset() const { return block * kBlockBytes; }
  [[nodiscard]] std::uint64_t bytes() const { return blocks * kBlockBytes; }
};

/// A hash of the source object's version that a file was made from. An update skips a file whose stamp is
/// unchanged.
struct SourceStamp {
  Nid inode = 0;
  std::uint64_t value = 0;
};

/// The last bytes of an index. The tables lie between the EROFS image and this trailer, in the order of these
/// fields.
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

/// Computes the hash, checksum and size. `block` is left at 0.
Piece describe_piece(std::string_view bytes);

bool is_intact(const Piece& piece, std::string_view bytes);

std::string name_of(BuildId id);
std::string name_of(const ContentHash& hash);

}  // namespace feedline::volume
