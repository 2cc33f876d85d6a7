#pragma once

#include <atomic>

#include "base/lru.h"
#include "base/single_flight.h"
#include "core/object.h"
#include "core/scheduler.h"
#include "sources/retry/retrying_source.h"

namespace feedline {

/// Caches the fact that a source accepts a view's credentials. Without this check, a reader of cached bytes
/// would never find out that its credentials have been revoked. Thread-safe. The scheduler must be stopped
/// before this is destroyed.
class AuthCache {
 public:
  /// What one accepted request authorizes. `folder` is for a cluster in which another machine's credentials
  /// have the same principal as these: the source is then also asked once for each folder.
  enum class Scope : std::uint8_t { source, folder };

  /// The source is probed at most once in each `ttl`, and not at all while it is serving reads anyway.
  AuthCache(Duration ttl, Scope scope, RetryingSource& source, Scheduler& scheduler,
            const Clock& clock = real_clock());

  /// Fails only if the source refuses the credentials, or if cancelled. So cached bytes stay readable in an
  /// outage.
  Result<> check(const Object& object, const Cancel& cancel);

  /// Whether `check` would pass at once.
  bool covers(std::string_view key);

  /// Records that the source has accepted a request for `key`.
  void record_accepted(Instant sent_at, std::string_view key);

 private:
  /// A request for an object's metadata, made only to see whether the source accepts the credentials.
  struct Probe {
    bool was_sent = false;  // False if the scheduler's queue was full.
    std::string key;
    Result<> result;
  };

  /// Starts a probe, or joins the one that is under way for the key's scope. Nothing if cancelled first.
  std::optional<Probe> await_probe(const std::string& key, const Cancel& cancel);

  const Duration ttl_;
  const Scope scope_;
  RetryingSource& source_;
  Scheduler& scheduler_;
  const Clock& clock_;
  std::atomic<Instant> valid_until_;
  SingleFlight<Probe> probes_;  // By folder, or one for the whole source.

  Mutex mutex_;
  Lru<bool> authorized_folders_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
