#include "read/auth_cache.h"

namespace feedline {
namespace {

/// With a time to live of zero, each read would otherwise be a request.
constexpr Duration kMinAuthTtl = 1s;

constexpr std::uint64_t kMaxAuthorizedFolders = 100'000;

/// About the time in which a source answers one request, and so makes room for another.
constexpr Duration kFullQueuePause = 10ms;

}  // namespace

AuthCache::AuthCache(Duration ttl, Scope scope, RetryingSource& source, Scheduler& scheduler)
    : ttl_(std::max(ttl, kMinAuthTtl)),
      scope_(scope),
      source_(source),
      scheduler_(scheduler),
      folders_(kMaxAuthorizedFolders) {}

Result<> AuthCache::check(const Object& object, const Cancel& cancel) {
  while (!covers(object.key)) {
    const Cancel is_cancelled = [&] { return scheduler_.stopping()() || cancel(); };
    const Cancel stop = [&] { return source_.congestion().in_outage() || is_cancelled(); };
    const std::shared_ptr<Probe> probe = start_probe(object.key);
    if (!probe && sleep_for(kFullQueuePause, stop)) {
      continue;
    }
    const auto result = probe ? probe->result.wait(stop) : std::nullopt;
    if (!result) {
      return is_cancelled() ? cancelled() : Result<>();
    }
    // A refusal of another object may be about that one alone.
    if (*result || probe->key == object.key) {
      return *result;
    }
  }
  return {};
}

void AuthCache::record_accepted(Instant sent_at, std::string_view key) {
  valid_until_ = std::max(valid_until_.load(), sent_at + ttl_);
  if (scope_ == Scope::folder) {
    const MutexLock lock(mutex_);
    folders_.put(scope_of(key), true);
  }
}

bool AuthCache::covers(std::string_view key) {
  if (SteadyClock::now() > valid_until_.load() || scope_ == Scope::source) {
    return SteadyClock::now() <= valid_until_.load();
  }
  const MutexLock lock(mutex_);
  return folders_.find(parent_prefix(key)) != nullptr;
}

std::string AuthCache::scope_of(std::string_view key) const {
  return std::string(scope_ == Scope::folder ? parent_prefix(key) : "");
}

/// Null if the queue is full.
std::shared_ptr<AuthCache::Probe> AuthCache::start_probe(const std::string& key) {
  const MutexLock lock(mutex_);
  if (const auto open = probes_.find(scope_of(key)); open != probes_.end()) {
    return open->second;
  }
  const auto probe = std::make_shared<Probe>(key);
  const bool submitted = scheduler_.try_submit(Priority::reader, 1, [this, probe] {
    const Instant sent_at = SteadyClock::now();
    const Result<ObjectInfo> object = source_.stat(probe->key, scheduler_.stopping());
    const bool refused =
        !object && (object.error().kind == ErrorKind::denied || object.error().kind == ErrorKind::expired);
    if (object || object.error().kind == ErrorKind::not_found) {
      record_accepted(sent_at, probe->key);
    }
    {
      const MutexLock answered(mutex_);
      probes_.erase(scope_of(probe->key));
    }
    probe->result.set_value(refused ? std::unexpected(object.error()) : Result<>());
  });
  return submitted ? probes_[scope_of(key)] = probe : nullptr;
}

}  // namespace feedline
