#include "cluster/etcd/lease_keep_alive.h"

#include "base/log.h"
#include "base/units.h"
#include "os/fd.h"

namespace feedline::cluster {
namespace {

/// Our clock and etcd's may drift apart by a tenth of the TTL.
constexpr int kDriftShare = 10;

constexpr Duration kRenewalRetry = 250ms;

}  // namespace

LeaseKeepAlive::LeaseKeepAlive(EtcdClient& etcd, Options options)
    : etcd_(etcd),
      options_(std::move(options)),
      lease_(parse_number<LeaseId>(read_file(options_.file, kKiB).value_or("")).value_or(0)),
      thread_([this](const std::stop_token& stop) { run([&] { return stop.stop_requested(); }); }) {}

LeaseId LeaseKeepAlive::confirmed() const {
  const MutexLock lock(mutex_);
  return SteadyClock::now() < confirmed_until_ ? confirmed_ : 0;
}

std::string LeaseKeepAlive::problem() const {
  const MutexLock lock(mutex_);
  return problem_;
}

void LeaseKeepAlive::run(const Cancel& stop) {
  for (Duration pause = 0s; sleep_for(pause, stop);) {
    const Result<Duration> renewed = renew(stop);
    pause = renewed.value_or(kRenewalRetry);
    const MutexLock lock(mutex_);
    if (!renewed && problem_.empty()) {
      log::warning("{}. Reads go on with the members that are known, and locks wait",
                   renewed.error().message);
    }
    problem_ = renewed ? "" : renewed.error().message;
  }
}

Result<Duration> LeaseKeepAlive::renew(const Cancel& stop) {
  if (lease_ == 0) {
    const LeaseId lease = FL_TRY(etcd_.grant_lease(options_.ttl, stop));
    FL_TRY(replace_file(options_.file, std::to_string(lease), Durability::process_crash));
    lease_ = lease;
  }
  const Instant start = SteadyClock::now();
  const Duration ttl = FL_TRY(etcd_.renew_lease(lease_, stop));
  if (ttl <= 0s) {
    lease_ = 0;
    has_expired_ = true;
    if (std::exchange(is_registered_, false)) {
      log::warning("this member's lease has run out, and with it any lock. Joining again");
    }
    const MutexLock lock(mutex_);
    confirmed_ = 0;
    return kCancelPoll;
  }
  if (!is_registered_) {
    FL_TRY(etcd_.put(options_.key, options_.value, lease_, stop));
    is_registered_ = true;
    lost_leases_ += std::exchange(has_expired_, false) ? 1 : 0;
  }
  const MutexLock lock(mutex_);
  confirmed_ = lease_;
  confirmed_until_ = start + ttl - (ttl / kDriftShare);
  return ttl / kRenewalsPerTtl;
}

}  // namespace feedline::cluster
