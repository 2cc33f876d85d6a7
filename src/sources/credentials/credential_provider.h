#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "net/http_client.h"
#include "sources/address/caller.h"
#include "sources/credentials/credentials.h"

namespace feedline {

/// Keeps a bucket's grant current, by running its vendor's program as the caller would. Thread-safe.
class CredentialProvider {
 public:
  using CredentialsPtr = std::shared_ptr<const Credentials>;

  CredentialProvider(std::string program, std::string bucket, Caller caller)
      : program_(std::move(program)), bucket_(std::move(bucket)), caller_(std::move(caller)) {}

  Result<SourceIdentity> identify(const Cancel& cancel);

  /// The client for the requests. The first grant names its certificates.
  HttpClient& http(const Credentials& credentials);

  /// Calls `attempt` with the current grant, and again with another if the first is refused.
  template <class Attempt>
  auto with_credentials(const Cancel& cancel, const Attempt& attempt)
      -> std::invoke_result_t<Attempt, const Credentials&> {
    const CredentialsPtr used = FL_TRY(current(cancel));
    auto outcome = attempt(*used);
    const bool was_denied =
        !outcome && (outcome.error().kind == ErrorKind::denied || outcome.error().kind == ErrorKind::expired);
    return was_denied && refresh_after_denial(used, "", cancel) ? attempt(*cached()) : outcome;
  }

  /// One caller renews a grant ahead of its expiry, while the others go on with the old one.
  Result<CredentialsPtr> current(const Cancel& cancel);

  /// Looks again after the bucket has turned `refused` down, or has named another `region`.
  /// Returns whether there now is a different grant to try.
  bool refresh_after_denial(const CredentialsPtr& refused, const std::string& region, const Cancel& cancel);

 private:
  Result<CredentialsPtr> renew(const Cancel& cancel);
  CredentialsPtr cached() const;

  const std::string program_;
  const std::string bucket_;
  const Caller caller_;
  std::once_flag http_created_;
  std::optional<HttpClient> http_;

  std::timed_mutex renewing_;  // Taken before mutex_.
  std::string region_;         // Guarded by renewing_. Empty until the bucket has named one.
  Instant refreshed_at_;       // Guarded by renewing_. After the last refusal.

  mutable Mutex mutex_;
  CredentialsPtr cached_;  // Guarded by mutex_.
  WallTime renew_at_;      // Guarded by mutex_.
};

}  // namespace feedline
