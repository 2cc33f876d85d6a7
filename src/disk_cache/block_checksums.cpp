#include "disk_cache/block_checksums.h"

#include <algorithm>
#include <memory>

#include "crypto/hash.h"

namespace feedline {
namespace {

/// Reads are split into pieces of this size, so that each piece is still in the processor's cache when it is
/// hashed.
constexpr std::uint64_t kHashedPieceBytes = 4 * kBlockBytes;

Result<> read_blocks(const StoredChunk& chunk, std::uint64_t start, std::span<char> out) {
  FL_TRY(read_at(chunk.file, out, chunk.position + start));
  const auto checksums =
      std::span(chunk.checksums).subspan(std::min(start / kBlockBytes, chunk.checksums.size()));
  if (!blocks_match({out.data(), out.size()}, checksums, 0, out.size())) {
    return fail(ErrorKind::failed, "a checksum does not match");
  }
  return {};
}

}  // namespace

Checksums checksums_of(std::string_view chunk) {
  Checksums checksums;
  checksums.reserve(divide_up(chunk.size(), kBlockBytes));
  for (std::uint64_t start = 0; start < chunk.size(); start += kBlockBytes) {
    checksums.push_back(hash64(chunk.substr(start, kBlockBytes)));
  }
  return checksums;
}

bool blocks_match(std::string_view all, std::span<const std::uint64_t> checksums, std::uint64_t offset,
                  std::uint64_t length) {
  for (std::uint64_t block = offset / kBlockBytes; block * kBlockBytes < offset + length; ++block) {
    if (block >= checksums.size() ||
        hash64(all.substr(block * kBlockBytes, kBlockBytes)) != checksums[block]) {
      return false;
    }
  }
  return true;
}

Result<> read_checked(const StoredChunk& chunk, std::uint64_t offset, std::span<char> out) {
  while (!out.empty()) {
    const std::uint64_t skip = offset % kBlockBytes;
    const bool to_the_end = offset + out.size() == chunk.size;
    std::uint64_t count =
        std::min(kHashedPieceBytes, to_the_end ? out.size() : out.size() - (out.size() % kBlockBytes));
    if (skip == 0 && count > 0) {
      FL_TRY(read_blocks(chunk, offset, out.first(count)));
    } else {
      const std::uint64_t size = std::min(kBlockBytes, chunk.size - (offset - skip));
      const auto block = std::make_unique_for_overwrite<char[]>(size);
      FL_TRY(read_blocks(chunk, offset - skip, {block.get(), size}));
      count = std::min(out.size(), size - skip);
      std::copy_n(block.get() + skip, count, out.data());
    }
    offset += count;
    out = out.subspan(count);
  }
  return {};
}

}  // namespace feedline
