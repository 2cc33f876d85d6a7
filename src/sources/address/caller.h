#pragma once

#include <string>
#include <tuple>

#include "crypto/digest.h"
#include "os/process.h"
#include "sources/address/source_address.h"

namespace feedline {

/// The environment and working folder of a user's command, which decide the credentials and the endpoint. It
/// holds secrets.
struct Caller {
  Environment environment;
  std::string directory = "/";

  /// An empty path stays empty.
  [[nodiscard]] std::string absolute(const std::string& path) const {
    return path.empty() || path.starts_with('/') ? path : directory + '/' + path;
  }
};

/// Identifies a source and its credentials in the cache. It holds no secret.
struct SourceIdentity {
  std::string origin;     ///< Equal where the keys are the same objects: an endpoint and a bucket.
  std::string principal;  ///< Equal where the rights are the same: a digest of the credentials.
  /// Set if the principal is derived from settings, such as "this machine's role", which may give another
  /// machine other rights.
  bool is_local = false;

  /// Whose share of the cache the source's bytes take. It is not stored, since the caller tells it.
  std::string tenant;

  [[nodiscard]] auto stored() const { return std::tie(origin, principal, is_local); }
  auto operator<=>(const SourceIdentity& other) const { return stored() <=> other.stored(); }
  bool operator==(const SourceIdentity& other) const { return stored() == other.stored(); }
};

inline std::string principal_of(std::string_view secret) {
  constexpr std::size_t kDigestBytes = 16;
  return to_hex(hmac_sha256(secret, "feedline principal").substr(0, kDigestBytes));
}

}  // namespace feedline
