#pragma once

#include <atomic>
#include <memory>

#include "base/lru.h"
#include "base/mutex.h"
#include "base/promise.h"
#include "core/object.h"
#include "core/scheduler.h"
#include "sources/retry/retrying_source.h"

namespace feedline {

/// Whether a source still accepts the credentials, which a reader of cached bytes would never find out.
/// Thread-safe. The scheduler must be stopped before this is destroyed.
class AuthCache {
 public:
  /// How far one answer counts. Where another machine's credentials pass for these, it is asked once in each
  /// folder too.
  enum class Scope : std::uint8_t { source, folder };

  /// The source is asked at most once in a `term`, and not at all while it is serving reads anyway.
  AuthCache(Duration ttl, Scope scope, RetryingSource& source, Scheduler& scheduler);

  /// Fails if the source refuses. In an outage it can't, so cached bytes stay readable.
  Result<> check(const Object& object, const Cancel& cancel);

  /// The source has accepted a request for `key` that was sent at `asked`.
  void record_accepted(Instant sent_at, std::string_view key);

 private:
  struct Probe {
    std::string key;
    Promise<Result<>> result;
  };

  std::shared_ptr<Probe> start_probe(const std::string& key);
  bool covers(std::string_view key);
  [[nodiscard]] std::string scope_of(std::string_view key) const;

  const Duration ttl_;
  const Scope scope_;
  RetryingSource& source_;
  Scheduler& scheduler_;
  std::atomic<Instant> valid_until_;

  Mutex mutex_;
  std::map<std::string, std::shared_ptr<Probe>> probes_;  // Guarded by mutex_. By scope.
  Lru<bool> folders_;                                     // Guarded by mutex_.
};

}  // namespace feedline
