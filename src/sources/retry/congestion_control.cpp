#include "sources/retry/congestion_control.h"

#include <algorithm>

namespace feedline {
namespace {

/// After this long without a call, requests that had no response are no longer evidence of an outage.
constexpr Duration kForgetAfter = 10s;

/// Only the slow tail is hedged, and never more than 2% of requests, so that hedges don't overload a slow
/// source.
constexpr int kHedgeLatencies = 5;
constexpr Duration kMinHedgeDelay = 250ms;
constexpr double kHedgesPerResponse = 0.02;
constexpr double kMaxHedgeBudget = 8;

/// The moving averages follow the last few dozen responses.
constexpr int kSmoothing = 32;

/// An object store throttles the odd request at any rate. Slowing down only helps when it throttles many.
constexpr double kThrottledShareToCut = 0.15;
constexpr Duration kThrottledFor = 5s;

/// Long enough for a person to ask for the status after a job has failed.
constexpr Duration kDeniedFor = 5min;

/// An upload shows its time only when it ends, so its window grows more slowly, and starts out larger.
constexpr unsigned kInitialUploadFactor = 4;

}  // namespace

CongestionControl::CongestionControl(const Options& options, const Clock& clock)
    : clock_(clock),
      bandwidth_(options.bandwidth),
      reads_({.initial = options.initial_window, .max = options.max_window}, clock),
      uploads_({.initial = std::min(kInitialUploadFactor * options.initial_window, options.max_window),
                .max = options.max_window},
               clock) {}

void CongestionControl::begin_call() {
  const MutexLock lock(mutex_);
  if (calls_++ == 0 && now() - last_call_end_ > kForgetAfter) {
    silent_since_.reset();
  }
}

void CongestionControl::end_call() {
  const MutexLock lock(mutex_);
  --calls_;
  last_call_end_ = now();
}

void CongestionControl::on_request() {
  const MutexLock lock(mutex_);
  silent_since_ = silent_since_.value_or(now());
}

void CongestionControl::on_response(Duration latency) {
  on_untimed_response();
  const MutexLock lock(mutex_);
  latency_samples_ = std::min(latency_samples_ + 1, kSmoothing);
  latency_ += (latency - latency_) / latency_samples_;
  hedge_budget_ = std::min(hedge_budget_ + kHedgesPerResponse, kMaxHedgeBudget);
}

void CongestionControl::on_untimed_response() {
  const MutexLock lock(mutex_);
  silent_since_.reset();
  throttled_share_ -= throttled_share_ / kSmoothing;
}

void CongestionControl::on_attempt_ended(bool was_denied) {
  const MutexLock lock(mutex_);
  denied_at_ = was_denied ? std::optional(now()) : std::nullopt;
}

bool CongestionControl::is_denied() const {
  const MutexLock lock(mutex_);
  return denied_at_ && now() - *denied_at_ < kDeniedFor;
}

void CongestionControl::on_throttled() {
  const MutexLock lock(mutex_);
  ++throttles_;
  throttled_share_ += (1 - throttled_share_) / kSmoothing;
  // Requests that were sent before the last cut don't show its effect, so cuts are two round trips apart.
  if (throttled_share_ > kThrottledShareToCut &&
      now() - last_cut_ > std::max(2 * latency_, Duration(100ms))) {
    reads_.cut();
    uploads_.cut();
    last_cut_ = now();
  }
}

std::optional<Instant> CongestionControl::silent_since() const {
  const MutexLock lock(mutex_);
  return silent_since_;
}

bool CongestionControl::in_outage(Duration threshold) const {
  const MutexLock lock(mutex_);
  return silent_since_ && now() - *silent_since_ > threshold &&
         (calls_ > 0 || now() - last_call_end_ < kForgetAfter);
}

bool CongestionControl::should_hedge(Duration waited) {
  if (waited < kMinHedgeDelay) {
    return false;
  }
  const MutexLock lock(mutex_);
  if (waited < kHedgeLatencies * latency_ || hedge_budget_ < 1) {
    return false;
  }
  hedge_budget_ -= 1;
  return true;
}

bool CongestionControl::is_throttled() const {
  const MutexLock lock(mutex_);
  return throttles_ > 0 && now() - last_cut_ < kThrottledFor;
}

std::uint64_t CongestionControl::throttles() const {
  const MutexLock lock(mutex_);
  return throttles_;
}

bool CongestionControl::pace_download(std::uint64_t bytes, const Cancel& cancel) const {
  return bandwidth_ == nullptr || bandwidth_->download.acquire(bytes, cancel);
}

bool CongestionControl::pace_upload(std::uint64_t bytes, const Cancel& cancel) const {
  return bandwidth_ == nullptr || bandwidth_->upload.acquire(bytes, cancel);
}

}  // namespace feedline
