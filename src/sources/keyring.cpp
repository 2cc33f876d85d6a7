#include "sources/keyring.h"

#include <unistd.h>

#include "base/log.h"

namespace feedline {
namespace {

constexpr Duration kRenewAhead = 5min;

/// A look costs a process, and often a request to STS.
constexpr Duration kLookInterval = 1s;

std::unique_lock<std::timed_mutex> lock_unless(std::timed_mutex& mutex, const Cancel& cancel) {
  std::unique_lock lock(mutex, std::try_to_lock);
  while (!lock && !cancel()) {
    std::ignore = lock.try_lock_until(WallClock::now() + kCancelPoll);
  }
  return lock;
}

}  // namespace

Result<Identity> Keyring::identify(const Cancel& cancel) {
  const Key key = FL_TRY(current(cancel));
  const std::string secret =
      key->holder.empty() ? key->access_key + '\n' + key->secret_key + key->signed_query : key->holder;
  return Identity{.origin = key->origin, .principal = principal_of(secret), .is_local = !key->holder.empty()};
}

HttpClient& Keyring::http(const Grant& grant) {
  std::call_once(connected_, [&] { http_.emplace(HttpClient::Options{grant.ca_file, caller_.environment}); });
  return *http_;
}

Result<Keyring::Key> Keyring::current(const Cancel& cancel) {
  Key key;
  {
    const MutexLock lock(mutex_);
    if (key_ && WallClock::now() < renew_at_) {
      return key_;
    }
    key = key_;
  }
  const bool can_go_on = key && WallClock::now() < key->expiry;
  const auto renewing =
      can_go_on ? std::unique_lock(renewing_, std::try_to_lock) : lock_unless(renewing_, cancel);
  if (Key latest = held(); latest && (latest != key || !renewing)) {
    return latest;
  }
  if (!renewing) {
    return cancelled();
  }
  Result<Key> renewed = renew(cancel);
  if (!renewed && key) {
    log::warning("cannot renew the credentials for the bucket {}: {}", bucket_, renewed.error().message);
    return key;
  }
  return renewed;
}

bool Keyring::replace(const Key& refused, const std::string& region, const Cancel& cancel) {
  const auto renewing = lock_unless(renewing_, cancel);
  if (renewing && held() == refused) {
    const bool moved = !region.empty() && region != refused->region;
    if (moved) {
      region_ = region;
    }
    if (moved || SteadyClock::now() - looked_ > kLookInterval) {
      std::ignore = renew(cancel);  // If this fails, the bucket's refusal stands.
      looked_ = SteadyClock::now();
    }
  }
  return held() != refused;
}

Result<Keyring::Key> Keyring::renew(const Cancel& cancel) {
  const bool directory_remains = ::access(caller_.directory.c_str(), X_OK) == 0;
  const Result<std::string> output = run({.arguments = {program_folder() + '/' + program_, bucket_, region_},
                                          .environment = caller_.environment,
                                          .directory = directory_remains ? caller_.directory : "/"},
                                         cancel);

  const MutexLock lock(mutex_);
  const WallTime now = WallClock::now();
  renew_at_ = now + kLookInterval;
  if (!output) {
    // The provider may only be down, so this counts as a fault that passes.
    const bool gave_up = output.error().kind == ErrorKind::cancelled;
    return fail(gave_up ? ErrorKind::cancelled : ErrorKind::unavailable, "{}",
                gave_up ? "the credential provider does not answer" : output.error().message);
  }
  Grant grant = decode_grant(*output);
  if (grant.is_anonymous() && key_ && !key_->is_anonymous()) {
    return fail(ErrorKind::unavailable, "no credentials were found");
  }
  grant.ca_file = caller_.absolute(grant.ca_file);
  renew_at_ = std::max(renew_at_, grant.expiry - std::min(kRenewAhead, (grant.expiry - now) / 2));
  if (!key_ || *key_ != grant) {
    key_ = std::make_shared<const Grant>(std::move(grant));
  }
  return key_;
}

Keyring::Key Keyring::held() const {
  const MutexLock lock(mutex_);
  return key_;
}

}  // namespace feedline
