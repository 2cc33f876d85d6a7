#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/http_client.h"
#include "base/mutex.h"
#include "sources/access.h"
#include "sources/grant.h"

namespace feedline {

/// Keeps a bucket's grant current, by running its vendor's program as the caller would. Thread-safe.
class Keyring {
 public:
  using Key = std::shared_ptr<const Grant>;

  Keyring(std::string program, std::string bucket, Caller caller)
      : program_(std::move(program)), bucket_(std::move(bucket)), caller_(std::move(caller)) {}

  Result<Identity> identify(const Cancel& cancel);

  /// The client for the requests. The first grant names its certificates.
  HttpClient& http(const Grant& grant);

  /// Calls `attempt` with the current grant, and again with another if the first is refused.
  template <class Attempt>
  auto with_grant(const Cancel& cancel, const Attempt& attempt)
      -> std::invoke_result_t<Attempt, const Grant&> {
    const Key key = FL_TRY(current(cancel));
    auto outcome = attempt(*key);
    const bool was_refused =
        !outcome && (outcome.error().kind == ErrorKind::denied || outcome.error().kind == ErrorKind::expired);
    return was_refused && replace(key, "", cancel) ? attempt(*held()) : outcome;
  }

  /// One caller renews a grant ahead of its expiry, while the others go on with the old one.
  Result<Key> current(const Cancel& cancel);

  /// Looks again after the bucket has turned `refused` down, or has named another `region`.
  /// Returns whether there now is a different grant to try.
  bool replace(const Key& refused, const std::string& region, const Cancel& cancel);

 private:
  Result<Key> renew(const Cancel& cancel);
  Key held() const;

  const std::string program_;
  const std::string bucket_;
  const Caller caller_;
  std::once_flag connected_;
  std::optional<HttpClient> http_;

  std::timed_mutex renewing_;  // Taken before mutex_.
  std::string region_;         // Guarded by renewing_. Empty until the bucket has named one.
  Instant looked_;             // Guarded by renewing_. After the last refusal.

  mutable Mutex mutex_;
  Key key_;            // Guarded by mutex_.
  WallTime renew_at_;  // Guarded by mutex_.
};

}  // namespace feedline
