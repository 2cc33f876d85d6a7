#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace feedline {

/// Authenticated encryption with keys derived from a secret: AES-256-GCM with a random nonce. Thread-safe.
class Cipher {
 public:
  /// `other_secret`, unless it is empty, is accepted too. So a secret can be replaced one machine at a time.
  explicit Cipher(std::string_view secret, std::string_view other_secret = "");

  /// `context` is the associated data: decryption fails unless it is given the same.
  [[nodiscard]] std::string encrypt(std::string_view context, std::string_view bytes) const;
  [[nodiscard]] std::optional<std::string> decrypt(std::string_view context,
                                                   std::string_view encrypted) const;

  /// An HMAC of the bytes, in hexadecimal.
  [[nodiscard]] std::string mac(std::string_view bytes) const;

  /// The HMAC under each secret, beginning with that of `mac`.
  [[nodiscard]] std::vector<std::string> accepted_macs(std::string_view bytes) const;

  [[nodiscard]] bool has_other_secret() const { return keys_.size() > 1; }

  /// The nonce of an encrypted message, which is unique to that message.
  static std::string_view nonce_of(std::string_view encrypted);

 private:
  struct Keys {
    std::string encryption;
    std::string mac;
  };

  std::vector<Keys> keys_;
};

}  // namespace feedline
