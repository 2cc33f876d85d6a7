#include "cache/cluster/presence.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/units.h"

namespace feedline::cluster {
namespace {

/// Our clock and etcd's may run apart by this share of a term.
constexpr int kDriftShare = 10;

constexpr Duration kRenewalRetry = 250ms;

}  // namespace

Presence::Presence(Etcd& etcd, Options options)
    : etcd_(etcd),
      options_(std::move(options)),
      lease_(parse_number<Lease>(read_file(options_.file, kKiB).value_or("")).value_or(0)),
      thread_([this](const std::stop_token& stop) { keep([&] { return stop.stop_requested(); }); }) {}

Lease Presence::confirmed() const {
  const MutexLock lock(mutex_);
  return SteadyClock::now() < confirmed_until_ ? confirmed_ : 0;
}

std::string Presence::problem() const {
  const MutexLock lock(mutex_);
  return problem_;
}

void Presence::keep(const Cancel& stop) {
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

Result<Duration> Presence::renew(const Cancel& stop) {
  if (lease_ == 0) {
    const Lease lease = FL_TRY(etcd_.grant(options_.term, stop));
    FL_TRY(replace_file(options_.file, std::to_string(lease), Outlasts::a_kill));
    lease_ = lease;
  }
  const Instant asked = SteadyClock::now();
  const Duration term = FL_TRY(etcd_.renew(lease_, stop));
  if (term <= 0s) {
    lease_ = 0;
    if (std::exchange(is_entered_, false)) {
      log::warning("this member's lease has run out, and with it any lock. Joining again");
    }
    const MutexLock lock(mutex_);
    confirmed_ = 0;
    return kCancelPoll;
  }
  if (!is_entered_) {
    FL_TRY(etcd_.put(options_.key, options_.entry, lease_, stop));
    is_entered_ = true;
  }
  const MutexLock lock(mutex_);
  confirmed_ = lease_;
  confirmed_until_ = asked + term - (term / kDriftShare);
  return term / kRenewalsPerTerm;
}

}  // namespace feedline::cluster
