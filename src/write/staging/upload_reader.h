#pragma once

#include "disk_cache/block_checksums.h"
#include "write/staging/file_content.h"

namespace feedline::writing {

/// Reads a snapshot as the body of a request, and computes the disk cache's checksums on the way, so that the
/// cache can adopt the staging file without reading it again. However the body is cut into reads, each block
/// is read and verified once for each pass. Not thread-safe.
class UploadReader {
 public:
  /// The snapshot must outlive the reader. The checksums are of use only if it starts at a multiple of
  /// kBlockBytes.
  UploadReader(const SourceAccess& access, const ContentSnapshot& snapshot, Cancel cancel)
      : snapshot_(snapshot), content_(access, snapshot, std::move(cancel)) {}

  /// The payload must not outlive the reader.
  Payload payload();

  /// How many bytes the payload has given out, in all passes.
  [[nodiscard]] std::uint64_t bytes_read() const { return bytes_read_; }

  /// One for each block that has been read, from the first on.
  Checksums take_checksums() { return std::move(checksums_); }

 private:
  // Offsets count from the start of the snapshot.
  Result<> read(std::uint64_t offset, std::span<char> out);
  Result<> read_blocks(std::uint64_t offset, std::span<char> out);

  const ContentSnapshot& snapshot_;
  ContentReader content_;
  Checksums checksums_;
  std::uint64_t bytes_read_ = 0;
  std::string split_block_;  // The last block of which a read has taken only a part.
  std::optional<std::uint64_t> split_block_offset_;
};

}  // namespace feedline::writing
