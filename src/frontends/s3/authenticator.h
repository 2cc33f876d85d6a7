#pragma once

#include "frontends/s3/s3_call.h"
#include "sources/s3/sigv4_signer.h"

namespace feedline::s3 {

struct EndpointCredentials {
  std::string access_key;
  std::string secret_key;
  std::string token;  ///< For `Authorization: Bearer`.
};

/// Accepts requests that carry the token, or a Signature Version 4 in their headers or their query.
/// Thread-safe.
class Authenticator {
 public:
  explicit Authenticator(std::vector<EndpointCredentials> accepted) : accepted_(std::move(accepted)) {}

  S3Result<ChunkSigner> authenticate(const http::Request& request, const RequestTarget& target, WallTime now);

 private:
  const std::vector<EndpointCredentials> accepted_;
  SigV4Signer signer_;
};

}  // namespace feedline::s3
