#include "read/auth_cache.h"

namespace feedline {
namespace {

/// With a time to live of zero, each read would otherwise be a request.
constexpr Duration kMinAuthTtl = 1s;

constexpr std::uint64_t kMaxAuthorizedFolders = 100'000;

/// About the time in which a source responds to one request, and so makes room in the queue for another.
constexpr Duration kFullQueuePause = 10ms;

}  // namespace

AuthCache::AuthCache(Duration ttl, Scope scope, RetryingSource& source, Scheduler& scheduler,
                     const Clock& clock)
    : ttl_(std::max(ttl, kMinAuthTtl)),
      scope_(scope),
      source_(source),
      scheduler_(scheduler),
      clock_(clock),
      authorized_folders_(kMaxAuthorizedFolders) {}

Result<> AuthCache::check(const Object& object, const Cancel& cancel) {
  while (!covers(object.key)) {
    const Cancel is_cancelled = [&] { return scheduler_.stopping()() || cancel(); };
    const Cancel stop = [&] { return source_.congestion().in_outage() || is_cancelled(); };
    const std::optional<Probe> probe = await_probe(object.key, stop);
    if (!probe || (!probe->was_sent && !sleep_for(kFullQueuePause, stop))) {
      return is_cancelled() ? cancelled() : Result<>();
    }
    // If the source refused another object, the refusal may apply to that object alone.
    if (probe->was_sent && (probe->result || probe->key == object.key)) {
      return probe->result;
    }
  }
  return {};
}

void AuthCache::record_accepted(Instant sent_at, std::string_view key) {
  for (Instant until = valid_until_;
       until < sent_at + ttl_ && !valid_until_.compare_exchange_weak(until, sent_at + ttl_);) {
  }
  if (scope_ == Scope::folder) {
    const MutexLock lock(mutex_);
    authorized_folders_.put(std::string(parent_prefix(key)), true);
  }
}

bool AuthCache::covers(std::string_view key) {
  const bool is_valid = clock_.now() <= valid_until_.load();
  if (!is_valid || scope_ == Scope::source) {
    return is_valid;
  }
  const MutexLock lock(mutex_);
  return authorized_folders_.find(parent_prefix(key)) != nullptr;
}

std::optional<AuthCache::Probe> AuthCache::await_probe(const std::string& key, const Cancel& cancel) {
  auto joined = probes_.join(std::string(scope_ == Scope::folder ? parent_prefix(key) : ""));
  if (joined.leader) {
    // If the queue is full, the leader is destroyed with the job, and the waiters get an unsent probe.
    std::ignore = scheduler_.try_submit(Priority::reader, 1, [this, key, leader = std::move(joined.leader)] {
      const Instant sent_at = clock_.now();
      const Result<ObjectInfo> object = source_.stat(key, scheduler_.stopping());
      const bool refused = failed_as(object, ErrorKind::denied) || failed_as(object, ErrorKind::expired);
      if (object || failed_as(object, ErrorKind::not_found)) {
        record_accepted(sent_at, key);
      }
      leader->set_result(
          {.was_sent = true, .key = key, .result = refused ? std::unexpected(object.error()) : Result<>()});
    });
  }
  return joined.pending->result.wait(cancel);
}

}  // namespace feedline
