#pragma once

#include <optional>

#include "base/clock.h"
#include "base/mutex.h"

namespace feedline {

/// Tracks how a source has responded lately. From that it decides how many requests to have in flight
/// (additive increase, multiplicative decrease), when to hedge, and whether there is an outage. Thread-safe.
class CongestionControl {
 public:
  /// At a latency of 20 ms, this many requests carry 10,000 small files a second.
  static constexpr unsigned kMaxRequests = 256;

  static constexpr Duration kOutageAfter = 3s;

  explicit CongestionControl(const Clock& clock = real_clock()) : clock_(clock) {}

  /// The retry loop and hedging measure their timeouts with the same clock.
  [[nodiscard]] Instant now() const { return clock_.now(); }

  /// A call is one operation on the source, with all its retries.
  void begin_call();
  void end_call();

  void on_request();
  void on_response(Duration latency);
  /// A response whose latency says nothing about the source, such as that to an upload.
  void on_untimed_response();
  void on_throttled();

  /// The time of the first request since the last response, if there is such a request.
  [[nodiscard]] std::optional<Instant> silent_since() const;

  /// Whether requests have had no response for longer than `threshold`.
  [[nodiscard]] bool in_outage(Duration threshold = kOutageAfter) const;

  /// Whether to hedge a request that has had no response for `waited`. Returning true spends one hedge of the
  /// budget.
  bool should_hedge(Duration waited);

  /// How many requests to have in flight. Throttling halves the window, and responses raise it slowly.
  [[nodiscard]] unsigned window() const;

  /// Whether throttling has cut the window in the last few seconds.
  [[nodiscard]] bool is_throttled() const;
  [[nodiscard]] std::uint64_t throttles() const;

 private:
  const Clock& clock_;
  mutable Mutex mutex_;
  unsigned calls_ FL_GUARDED_BY(mutex_) = 0;
  Instant last_call_end_ FL_GUARDED_BY(mutex_);
  std::optional<Instant> silent_since_ FL_GUARDED_BY(mutex_);
  // A moving average. It starts high, since the first request also waits for credentials and a connection.
  Duration latency_ FL_GUARDED_BY(mutex_) = 200ms;
  int latency_samples_ FL_GUARDED_BY(mutex_) = 0;
  double hedge_budget_ FL_GUARDED_BY(mutex_) = 4;
  double window_ FL_GUARDED_BY(mutex_) = kMaxRequests;
  double throttled_share_ FL_GUARDED_BY(mutex_) = 0;
  std::uint64_t throttles_ FL_GUARDED_BY(mutex_) = 0;
  Instant last_cut_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
