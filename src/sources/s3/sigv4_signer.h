#pragma once

#include <string>

#include "base/clock.h"
#include "base/mutex.h"
#include "net/http_client.h"
#include "sources/credentials/credentials.h"

namespace feedline {

inline constexpr std::string_view kSigningAlgorithm = "AWS4-HMAC-SHA256";
inline constexpr std::string_view kUnsignedBody = "UNSIGNED-PAYLOAD";
inline constexpr std::string_view kEmptyBodyDigest =
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

/// AWS Signature Version 4. Thread-safe.
///
/// Deriving the day's signing key takes four HMACs. It is cached, so a signature takes a few microseconds.
class SigV4Signer {
 public:
  /// Adds headers, and signs all of them. The URL's query must be in order by name. The body is not read,
  /// and is covered by whatever checksum the request has. A request with an x-goog- header is signed in
  /// Google's dialect.
  void sign(HttpRequest& request, const Credentials& credentials, WallTime now);

  /// The signature of a statement, whose lines are the algorithm, the time, the scope and the rest.
  std::string signature(const std::string& secret, std::string_view algorithm, std::string_view time,
                        std::string_view scope, std::string_view rest);

 private:
  std::string key_for(const std::string& secret, std::string_view scope);

  Mutex mutex_;
  std::string secret_ FL_GUARDED_BY(mutex_);
  std::string scope_ FL_GUARDED_BY(mutex_);
  std::string key_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
