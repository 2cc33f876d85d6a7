#pragma once

#include <optional>

#include "base/clock.h"
#include "base/mutex.h"

namespace feedline {

/// How a source has been answering lately. Thread-safe.
class CongestionControl {
 public:
  /// At 20 ms an answer, this many requests carry 10,000 small files a second.
  static constexpr unsigned kMaxRequests = 256;

  static constexpr Duration kOutageAfter = 3s;

  /// A call begins or ends, with all its attempts.
  void begin_call();
  void end_call();

  void on_request();
  void on_response(Duration latency);
  /// An answer whose latency says nothing, such as that to an upload.
  void on_untimed_response();
  void on_throttled();

  /// Since when requests have gone out and none has been answered.
  [[nodiscard]] std::optional<Instant> silent_since() const;

  /// Whether the silence is too long for a slow answer.
  [[nodiscard]] bool in_outage(Duration threshold = kOutageAfter) const;

  /// Whether a request that has waited so long deserves a second one. Yes uses up a share of a budget.
  bool should_hedge(Duration waited);

  /// How many requests to have in flight. Throttling halves it, and answers raise it slowly.
  [[nodiscard]] unsigned window() const;

  /// Whether throttling has cut that in the last few seconds.
  [[nodiscard]] bool is_throttled() const;
  [[nodiscard]] std::uint64_t throttles() const;

 private:
  mutable Mutex mutex_;  // Guards all of the below.
  unsigned calls_ = 0;
  Instant last_call_end_;
  std::optional<Instant> silent_since_;
  Duration latency_ = 200ms;  // Until the first answer, which also waits for credentials and a connection.
  int latency_samples_ = 0;
  double hedge_budget_ = 4;
  double window_ = kMaxRequests;
  double throttled_share_ = 0;
  std::uint64_t throttles_ = 0;
  Instant last_cut_;
};

}  // namespace feedline
