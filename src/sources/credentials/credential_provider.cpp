#include "sources/credentials/credential_provider.h"

#include <unistd.h>

#include "base/dates.h"
#include "base/log.h"
#include "base/units.h"
#include "sources/address/rotated_variables.h"

namespace feedline {
namespace {

constexpr Duration kRenewAhead = 5min;

/// A refresh costs a process, and often a request to STS.
constexpr Duration kMinRefreshInterval = 1s;

/// Stores refuse a time that is 5 to 15 minutes off.
constexpr Duration kMaxClockError = 4min;

}  // namespace

Result<SourceIdentity> CredentialProvider::identify(const Cancel& cancel) {
  const CredentialsPtr held = FL_TRY(current(cancel));
  const std::string secret = held->stable_identity.empty()
                                 ? held->access_key + '\n' + held->secret_key + held->signed_query
                                 : held->stable_identity;
  return SourceIdentity{
      .origin = held->origin, .principal = principal_of(secret), .is_local = !held->stable_identity.empty()};
}

HttpClient& CredentialProvider::http(const Credentials& credentials) {
  std::call_once(http_created_,
                 [&] { http_.emplace(HttpClient::Options{credentials.ca_file, caller_.environment}); });
  return *http_;
}

Result<CredentialProvider::CredentialsPtr> CredentialProvider::current(const Cancel& cancel) {
  MutexLock lock(mutex_);
  if (cached_ && now() < renew_at_) {
    return cached_;
  }
  CredentialsPtr held = cached_;
  lock.unlock();
  const bool is_still_valid = held && now() < held->expiry;
  const auto renewing =
      is_still_valid ? renewal_.join(bucket_).leader : renewal_.lead(bucket_, cancel).value_or(nullptr);
  if (CredentialsPtr latest = cached(); latest && (latest != held || !renewing)) {
    return latest;
  }
  if (!renewing) {
    return cancelled();
  }
  Result<CredentialsPtr> renewed = renew(cancel);
  if (!renewed && held) {
    log::warning("cannot renew the credentials for the bucket {}: {}", bucket_, renewed.error().message);
    return held;
  }
  return renewed;
}

bool CredentialProvider::refresh_after_denial(const CredentialsPtr& rejected, const std::string& region,
                                              const Cancel& cancel) {
  const auto renewing = renewal_.lead(bucket_, cancel);
  if (renewing && cached() == rejected) {
    const bool moved = !region.empty() && region != rejected->region;
    if (moved) {
      region_ = region;
    }
    if (moved || SteadyClock::now() - refreshed_at_ > kMinRefreshInterval) {
      std::ignore = renew(cancel);  // If this fails, the request fails with the bucket's denial.
      refreshed_at_ = SteadyClock::now();
    }
  }
  return cached() != rejected;
}

bool CredentialProvider::correct_clock(const HttpResponse& refusal, WallTime signed_at) {
  const std::optional<WallTime> theirs = parse_date(refusal.header("date"), DateForm::http);
  if (refusal.status < 400 || refusal.status > 403 || !theirs ||
      std::chrono::abs(*theirs - signed_at) < kMaxClockError) {
    return false;
  }
  const Duration skew = *theirs - WallClock::now();
  if (std::chrono::abs(clock_skew_.exchange(skew) - skew) >= kMaxClockError) {
    log::warning("this machine's clock is {} off that of the bucket {}, whose time is used from now on",
                 format_duration(std::chrono::abs(skew)), bucket_);
  }
  return true;
}

Result<CredentialProvider::CredentialsPtr> CredentialProvider::renew(const Cancel& cancel) {
  const bool directory_remains = ::access(caller_.directory.c_str(), X_OK) == 0;
  const Result<std::string> output =
      run_program({.arguments = {program_folder() + '/' + program_, bucket_, region_},
                   .environment = with_rotated_variables(caller_.environment),
                   .directory = directory_remains ? caller_.directory : "/"},
                  cancel);

  const MutexLock lock(mutex_);
  const WallTime renewed_at = now();
  renew_at_ = renewed_at + kMinRefreshInterval;
  if (!output) {
    // The credential service may only be down, so this counts as a transient error.
    const bool gave_up = output.error().kind == ErrorKind::cancelled;
    return fail(gave_up ? ErrorKind::cancelled : ErrorKind::unavailable, "{}",
                gave_up ? "the credential provider does not answer" : output.error().message);
  }
  Credentials credentials = decode_credentials(*output);
  if (credentials.is_anonymous() && cached_ && !cached_->is_anonymous()) {
    return fail(ErrorKind::unavailable, "no credentials were found");
  }
  credentials.ca_file = caller_.absolute(credentials.ca_file);
  renew_at_ =
      std::max(renew_at_, credentials.expiry - std::min(kRenewAhead, (credentials.expiry - renewed_at) / 2));
  if (!cached_ || *cached_ != credentials) {
    cached_ = std::make_shared<const Credentials>(std::move(credentials));
  }
  return cached_;
}

CredentialProvider::CredentialsPtr CredentialProvider::cached() const {
  const MutexLock lock(mutex_);
  return cached_;
}

}  // namespace feedline
