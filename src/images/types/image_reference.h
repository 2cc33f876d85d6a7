#pragma once

#include <string>

#include "base/result.h"

namespace feedline::image {

/// The registry of a name that has none, and what Docker's files call it.
inline constexpr std::string_view kDefaultRegistry = "docker.io";

/// An image's name, completed as Docker does.
struct ImageReference {
  std::string registry;
  std::string repository;
  std::string tag;     ///< Empty if there is only a digest.
  std::string digest;  ///< Or empty.

  [[nodiscard]] std::string text() const;
};

Result<ImageReference> parse_reference(std::string_view text);

/// The registry's canonical host name. `text` may have a scheme and a path, as users and login files write
/// it.
std::string registry_name(std::string_view text);

/// Whether `text` is "sha256:" and 64 hexadecimal digits in lower case, which is safe in a URL and in a path.
bool is_digest(std::string_view text);

/// Formats a raw SHA-256 as a digest.
std::string as_digest(std::string_view hash);

struct Platform {
  std::string os;
  std::string architecture;
  std::string variant;  ///< Empty for the architecture's default.

  [[nodiscard]] std::string text() const;
  bool operator==(const Platform&) const = default;
};

/// "linux/arm64", or "amd64" alone. Empty text stands for this machine.
Result<Platform> parse_platform(std::string_view text);

}  // namespace feedline::image
