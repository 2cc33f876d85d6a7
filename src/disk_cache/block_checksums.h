// Cached bytes have a checksum for each block, which is verified each time that the block is read.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/units.h"
#include "os/fd.h"

namespace feedline {

/// Reading one page verifies a whole block, which at this size takes a few microseconds. The checksums take
/// 0.01% of the disk.
inline constexpr std::uint64_t kBlockBytes = 64 * kKiB;

using Checksums = std::vector<std::uint64_t>;

Checksums checksums_of(std::string_view chunk);

/// Verifies each block of `all` that the range touches.
bool blocks_match(std::string_view all, std::span<const std::uint64_t> checksums, std::uint64_t offset,
                  std::uint64_t length);

/// Where a chunk lies in a file.
struct StoredChunk {
  const Fd& file;
  std::uint64_t position;
  std::uint64_t size;
  const Checksums& checksums;
};

/// Fills `out` from `offset` within the chunk, and fails unless every block that it touches is intact.
Result<> read_checked(const StoredChunk& chunk, std::uint64_t offset, std::span<char> out);

}  // namespace feedline
