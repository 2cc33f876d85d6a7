#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace feedline {

/// Authenticated encryption with keys derived from a secret: AES-256-GCM with a random nonce. Thread-safe.
class Cipher {
 public:
  explicit Cipher(std::string_view secret);

  /// `context` is the associated data: decryption fails unless it is given the same.
  [[nodiscard]] std::string encrypt(std::string_view context, std::string_view bytes) const;
  [[nodiscard]] std::optional<std::string> decrypt(std::string_view context,
                                                   std::string_view encrypted) const;

  /// An HMAC of the bytes, in hexadecimal.
  [[nodiscard]] std::string mac(std::string_view bytes) const;

  /// The nonce of an encrypted message, which is unique to that message.
  static std::string_view nonce_of(std::string_view encrypted);

 private:
  const std::string encryption_key_;
  const std::string mac_key_;
};

}  // namespace feedline
