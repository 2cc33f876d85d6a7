#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace feedline {

/// Hides bytes from whoever lacks a secret, and shows whether they were changed. It is AES-256-GCM with a
/// random nonce. Thread-safe.
class Cipher {
 public:
  explicit Cipher(std::string_view secret);

  /// Only the same `context` opens the result.
  [[nodiscard]] std::string encrypt(std::string_view context, std::string_view bytes) const;
  [[nodiscard]] std::optional<std::string> decrypt(std::string_view context,
                                                   std::string_view encrypted) const;

  /// Stands for the bytes, in hexadecimal. Only a holder of the secret can make it.
  [[nodiscard]] std::string mac(std::string_view bytes) const;

  /// What tells sealed bytes from all others.
  static std::string_view nonce_of(std::string_view encrypted);

 private:
  const std::string encryption_key_;
  const std::string mac_key_;
};

}  // namespace feedline
