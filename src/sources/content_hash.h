#pragma once

#include "crypto/digest.h"

namespace feedline {

/// Checks an object's bytes against its version, for a source that `has_content_hashes`. The version is a
/// SHA-256 of the bytes, or their ID as a blob of Git.
class ContentHash {
 public:
  ContentHash(std::string version, std::uint64_t size);

  /// Takes the object's bytes in order.
  ContentHash& add(std::string_view bytes);
  bool matches();

 private:
  const std::string version_;
  Digest digest_;
};

/// The digest to which a blob's bytes are added in order to get its ID.
Digest git_blob_digest(std::uint64_t size);

inline bool is_sha256(std::string_view version) {
  constexpr std::size_t kDigits = 64;
  return version.size() == kDigits;
}

}  // namespace feedline
