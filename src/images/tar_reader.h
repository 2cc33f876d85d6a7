#pragma once

#include "crypto/digest.h"
#include "images/layer_tree.h"

struct archive;

namespace feedline::image {

/// Reads a tar file that is plain, or compressed with gzip or zstd. Not thread-safe.
class TarReader {
 public:
  /// The reader fails once it has unpacked more than `limit` bytes.
  static Result<std::unique_ptr<TarReader>> open(const Fd& stream, std::uint64_t limit);

  /// The next entry, or nothing at the end. A regular file's bytes are not included: `read` gives them.
  Result<std::optional<TarEntry>> next();

  /// Fills `out` from the current entry.
  Result<> read(std::span<char> out);

  /// Reads to the end of the stream, and returns the digest of the whole uncompressed stream.
  Result<std::string> finish();

 private:
  using Archive = std::unique_ptr<archive, int (*)(archive*)>;

  explicit TarReader(std::uint64_t limit);

  /// Empty at the end.
  Result<std::string_view> decompress_block();
  [[nodiscard]] std::unexpected<Error> failure(archive* reader) const;
  [[nodiscard]] std::unexpected<Error> too_large() const;

  const std::uint64_t limit_;
  const Archive compressed_;
  const Archive tar_;
  Digest digest_{Digest::Algorithm::sha256};
  std::optional<Error> decompression_error_;
  bool has_ended_ = false;
  std::uint64_t stream_bytes_ = 0;
  std::uint64_t file_bytes_ = 0;  // Counted apart, as a sparse file is larger than its tar data.
};

}  // namespace feedline::image
