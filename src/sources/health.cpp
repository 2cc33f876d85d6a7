#include "sources/health.h"

#include <algorithm>

namespace feedline {
namespace {

/// After so long without a call, an old silence says nothing about the present.
constexpr Duration kForgetAfter = 10s;

/// Only the slow tail is hedged, and never more than 2% of requests, so that a slow source isn't buried.
constexpr int kHedgeLatencies = 5;
constexpr Duration kMinHedgeDelay = 250ms;
constexpr double kHedgesPerAnswer = 0.02;
constexpr double kMaxSavedHedges = 8;

/// Averages follow the last few dozen answers.
constexpr int kSmoothing = 32;

/// A store sheds the odd request at any rate. Slowing down only helps when it sheds many.
constexpr double kThrottledShareToCut = 0.15;
constexpr double kMinWindow = 4;
constexpr Duration kThrottledFor = 5s;

}  // namespace

void Health::enter() {
  const MutexLock lock(mutex_);
  if (calls_++ == 0 && SteadyClock::now() - last_left_ > kForgetAfter) {
    silent_since_.reset();
  }
}

void Health::leave() {
  const MutexLock lock(mutex_);
  --calls_;
  last_left_ = SteadyClock::now();
}

void Health::asked() {
  const MutexLock lock(mutex_);
  silent_since_ = silent_since_.value_or(SteadyClock::now());
}

void Health::answered(Duration latency) {
  heard();
  const MutexLock lock(mutex_);
  averaged_ = std::min(averaged_ + 1, kSmoothing);
  latency_ += (latency - latency_) / averaged_;
  hedges_ = std::min(hedges_ + kHedgesPerAnswer, kMaxSavedHedges);
}

void Health::heard() {
  const MutexLock lock(mutex_);
  silent_since_.reset();
  throttled_share_ -= throttled_share_ / kSmoothing;
  window_ = std::min<double>(window_ + (1 / window_), kMaxRequests);
}

void Health::throttled() {
  const MutexLock lock(mutex_);
  ++throttles_;
  throttled_share_ += (1 - throttled_share_) / kSmoothing;
  // Requests that were sent before the last cut say nothing about it.
  if (throttled_share_ > kThrottledShareToCut &&
      SteadyClock::now() - last_cut_ > std::max(2 * latency_, Duration(100ms))) {
    window_ = std::max(window_ / 2, kMinWindow);
    last_cut_ = SteadyClock::now();
  }
}

std::optional<Instant> Health::silent_since() const {
  const MutexLock lock(mutex_);
  return silent_since_;
}

bool Health::in_outage(Duration too_long) const {
  const MutexLock lock(mutex_);
  const Instant now = SteadyClock::now();
  return silent_since_ && now - *silent_since_ > too_long && (calls_ > 0 || now - last_left_ < kForgetAfter);
}

bool Health::should_hedge(Duration waited) {
  if (waited < kMinHedgeDelay) {
    return false;
  }
  const MutexLock lock(mutex_);
  if (waited < kHedgeLatencies * latency_ || hedges_ < 1) {
    return false;
  }
  hedges_ -= 1;
  return true;
}

bool Health::is_throttled() const {
  const MutexLock lock(mutex_);
  return throttles_ > 0 && SteadyClock::now() - last_cut_ < kThrottledFor;
}

std::uint64_t Health::throttles() const {
  const MutexLock lock(mutex_);
  return throttles_;
}

unsigned Health::window() const {
  const MutexLock lock(mutex_);
  return static_cast<unsigned>(window_);
}

}  // namespace feedline
