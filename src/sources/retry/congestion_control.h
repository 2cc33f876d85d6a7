#pragma once

#include <optional>

#include "base/clock.h"
#include "base/mutex.h"
#include "core/rate_limiter.h"
#include "core/request_window.h"

namespace feedline {

/// Tracks how a source has responded lately. From that it decides how many requests to have in flight,
/// when to hedge, and whether there is an outage. Thread-safe.
class CongestionControl {
 public:
  static constexpr Duration kOutageAfter = 3s;

  /// The defaults are for a source that is asked a few questions, and carries no job's data.
  struct Options {
    unsigned initial_window = 32 * kLargeRequestWeight;
    unsigned max_window = initial_window;
    Bandwidth* bandwidth = nullptr;
  };

  explicit CongestionControl(const Options& options, const Clock& clock = real_clock());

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
  void on_attempt_ended(bool was_denied);

  /// The time of the first request since the last response, if there is such a request.
  [[nodiscard]] std::optional<Instant> silent_since() const;

  /// Whether requests have had no response for longer than `threshold`.
  [[nodiscard]] bool in_outage(Duration threshold = kOutageAfter) const;

  /// Whether to hedge a request that has had no response for `waited`. Returning true spends one hedge of the
  /// budget.
  bool should_hedge(Duration waited);

  /// How many small requests to have in flight, for reads and for uploads. A request counts as
  /// `request_weight` of them.
  [[nodiscard]] unsigned window() const { return reads_.size(); }
  [[nodiscard]] unsigned upload_window() const { return uploads_.size(); }

  /// Each request that carries an object's bytes is reported to one of these.
  RequestWindow& reads() { return reads_; }
  RequestWindow& uploads() { return uploads_; }

  /// These wait until `--max-bandwidth` lets that many more bytes pass, and return false if cancelled first.
  [[nodiscard]] bool pace_download(std::uint64_t bytes, const Cancel& cancel) const;
  [[nodiscard]] bool pace_upload(std::uint64_t bytes, const Cancel& cancel) const;

  /// Whether throttling has cut the windows in the last few seconds.
  [[nodiscard]] bool is_throttled() const;
  [[nodiscard]] std::uint64_t throttles() const;

  /// Whether the latest attempt is recent, and failed for its credentials.
  [[nodiscard]] bool is_denied() const;

 private:
  const Clock& clock_;
  Bandwidth* const bandwidth_;
  RequestWindow reads_;
  RequestWindow uploads_;

  mutable Mutex mutex_;
  unsigned calls_ FL_GUARDED_BY(mutex_) = 0;
  Instant last_call_end_ FL_GUARDED_BY(mutex_);
  std::optional<Instant> silent_since_ FL_GUARDED_BY(mutex_);
  // A moving average. It starts high, since the first request also waits for credentials and a connection.
  Duration latency_ FL_GUARDED_BY(mutex_) = 200ms;
  int latency_samples_ FL_GUARDED_BY(mutex_) = 0;
  double hedge_budget_ FL_GUARDED_BY(mutex_) = 4;
  double throttled_share_ FL_GUARDED_BY(mutex_) = 0;
  std::uint64_t throttles_ FL_GUARDED_BY(mutex_) = 0;
  Instant last_cut_ FL_GUARDED_BY(mutex_);
  std::optional<Instant> denied_at_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
