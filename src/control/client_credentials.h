#pragma once

#include "crypto/digest.h"

namespace feedline {

/// What the clients of the S3 endpoint and of Flight present. All of it follows from their token.
struct ClientCredentials {
  std::string access_key;
  std::string secret_key;
  std::string token;

  static ClientCredentials of(const std::string& token) {
    // The lengths of AWS's own keys, which some clients expect.
    constexpr std::size_t kAccessKeyLength = 20;
    constexpr std::size_t kSecretKeyLength = 40;
    return {.access_key = ("feedline" + to_hex(hmac_sha256(token, "access key"))).substr(0, kAccessKeyLength),
            .secret_key = to_hex(hmac_sha256(token, "secret key")).substr(0, kSecretKeyLength),
            .token = token};
  }

  /// A cluster's clients have the same credentials on every member.
  static ClientCredentials of_cluster(std::string_view cluster_token) {
    return of(to_hex(hmac_sha256(cluster_token, "feedline client token")));
  }
};

}  // namespace feedline
