// This folder holds hashes, checksums and encryption, as thin wrappers of OpenSSL, xxHash and aws-checksums.
// This header has the cryptographic hashes, whose results are raw bytes, and hexadecimal and Base64 coding.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace feedline {

/// A digest of bytes that come in pieces.
class Digest {
 public:
  enum class Algorithm : std::uint8_t { md5, sha1, sha256 };

  explicit Digest(Algorithm algorithm);

  Digest& add(std::string_view bytes);

  /// Returns the digest, and resets the state for the next input.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string md5(std::string_view bytes);
std::string sha256(std::string_view bytes);
std::string hmac_sha256(std::string_view key, std::string_view bytes);

/// Compares secrets. The time taken does not reveal where they differ.
bool constant_time_equals(std::string_view left, std::string_view right);

std::string to_hex(std::string_view bytes);
std::string to_base64(std::string_view bytes);

/// Empty if `text` is malformed.
std::string from_base64(std::string_view text);

}  // namespace feedline
