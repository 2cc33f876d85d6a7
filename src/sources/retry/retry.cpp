#include "sources/retry/retry.h"

#include <memory>

#include "base/units.h"
#include "sources/retry/backoff.h"

namespace feedline {
namespace {

constexpr Duration kFirstBackoff = 20ms;

/// Short, so that a job resumes within a second of its bucket's return.
constexpr Duration kMaxBackoff = 1s;

constexpr int kMaxStallGrowth = 20;

bool is_retryable(const Error& error) {
  return is_outage(error) || error.kind == ErrorKind::expired;
}

}  // namespace

Result<> retry(const std::function<Result<>(Duration stall_timeout)>& attempt,
               const std::function<std::uint64_t()>& progress, const RetryPolicy& policy,
               CongestionControl& congestion, const Cancel& cancel) {
  congestion.begin_call();
  const std::unique_ptr<CongestionControl, decltype([](auto* control) { control->end_call(); })> call(
      &congestion);
  Instant last_progress = congestion.now();
  Backoff backoff(kFirstBackoff, kMaxBackoff, Backoff::Jitter::on);
  Duration stall_timeout = policy.stall_timeout;
  std::string last_error = "no answer";
  for (;;) {
    const std::uint64_t before = progress();
    const Instant start = congestion.now();
    Result<> result = attempt(stall_timeout);
    if (failed_as(result, ErrorKind::cancelled)) {
      break;
    }
    congestion.on_attempt_ended(failed_as(result, ErrorKind::denied) ||
                                failed_as(result, ErrorKind::expired));
    if (result || !is_retryable(result.error())) {
      return result;
    }
    last_error = result.error().message;
    if (progress() > before) {
      last_progress = congestion.now();
      backoff.reset();
    } else if (congestion.now() - start > stall_timeout) {
      stall_timeout = std::min(2 * stall_timeout, kMaxStallGrowth * policy.stall_timeout);
    }
    // Counted from the start of an outage, so that the kernel's own retry of a read doesn't double the wait.
    const Instant waiting_since = std::min(last_progress, congestion.silent_since().value_or(last_progress));
    const Duration time_left = policy.timeout - (congestion.now() - waiting_since);
    if (time_left < 0s) {
      return fail(result.error().kind, "{}. Gave up after {}, which --patience sets", last_error,
                  format_duration(policy.timeout));
    }
    if (!backoff.pause(cancel, std::min<Duration>(result.error().retry_after_ms * 1ms, time_left))) {
      break;
    }
  }
  return fail(ErrorKind::cancelled, "{}", last_error);
}

}  // namespace feedline
