// The checksums that object stores take with an upload.
#pragma once

#include <optional>

#include "base/cancel.h"
#include "base/payload.h"
#include "crypto/digest.h"

namespace feedline {

/// A checksum of bytes that come in pieces.
class Checksum {
 public:
  enum class Algorithm : std::uint8_t { crc32, crc32c, crc64nvme, md5, sha1, sha256 };

  explicit Checksum(Algorithm algorithm);

  Checksum& add(std::string_view bytes);

  /// Returns raw bytes, and resets the state for the next input. A CRC has its most significant byte first.
  std::string finish();

 private:
  Algorithm algorithm_;
  std::optional<Digest> digest_;  // Empty for a CRC.
  std::uint64_t crc_ = 0;
};

/// Reads all of `bytes`, and returns what `Checksum::finish` does.
Result<std::string> checksum_of(Checksum::Algorithm algorithm, const Payload& bytes, const Cancel& cancel);

/// The CRC32C of two runs of bytes, one after the other, from the CRC32C of each.
std::string combine_crc32c(std::string_view first, std::string_view second, std::uint64_t second_size);

}  // namespace feedline
