#include "sources/retry/hedging.h"

#include <atomic>

#include "base/fiber.h"
#include "base/units.h"

namespace feedline {
namespace {

/// An attempt polls its `cancel` several times within this time. A longer gap means that this process did not
/// run, so the rest of the gap doesn't count against the source.
constexpr Duration kMaxCountedGap = 500ms;

enum class AttemptId : std::uint8_t { none, first, hedge };

class HedgedRequest {
 public:
  HedgedRequest(const HedgedAttempt& attempt, Duration stall_timeout, CongestionControl& congestion,
                const Cancel& cancel)
      : attempt_(attempt), stall_timeout_(stall_timeout), congestion_(congestion), cancel_(cancel) {}

  Result<> run() {
    Result<> result = run_as(AttemptId::first);
    const bool is_permanent = !result && result.error().kind != ErrorKind::unavailable;
    if (is_permanent) {
      try_win(AttemptId::first);
    }
    hedge_.join();
    return winner_ == AttemptId::hedge ? hedge_result_ : result;
  }

 private:
  bool try_win(AttemptId id) {
    AttemptId expected = AttemptId::none;
    return winner_.compare_exchange_strong(expected, id) || expected == id;
  }

  Result<> run_as(AttemptId id) {
    const Instant start = congestion_.now();
    Instant last_poll = start;
    Duration waited = 0s;  // Since the last output.
    bool has_responded = false;
    bool stalled = false;
    const OutputGate gate = [&](const std::function<Result<>()>& output) -> Result<> {
      if (!try_win(id)) {
        return cancelled();
      }
      if (!std::exchange(has_responded, true)) {
        congestion_.on_response(congestion_.now() - start);
      }
      Result<> taken = output();
      last_poll = congestion_.now();
      waited = 0s;
      return taken;
    };
    congestion_.on_request();
    Result<> result = attempt_(gate, [&] {
      const Instant now = congestion_.now();
      waited += std::min(now - std::exchange(last_poll, now), kMaxCountedGap);
      if (id == AttemptId::first && !has_responded && !hedged_ && congestion_.should_hedge(waited)) {
        hedged_ = true;
        hedge_.spawn([this] { hedge_result_ = run_as(AttemptId::hedge); });
      }
      stalled = waited > stall_timeout_;
      const AttemptId winner = winner_;
      return stalled || (winner != AttemptId::none && winner != id) || cancel_();
    });
    if (!result && stalled) {
      return fail(ErrorKind::unavailable, "no answer for {}", format_duration(stall_timeout_));
    }
    if (!result && !has_responded) {
      record_failure(result.error().kind, congestion_.now() - start);
    }
    return result;
  }

  void record_failure(ErrorKind kind, Duration latency) {
    if (kind == ErrorKind::throttled) {
      congestion_.on_throttled();
    } else if (kind != ErrorKind::unavailable && kind != ErrorKind::cancelled) {
      congestion_.on_response(latency);
    }
  }

  const HedgedAttempt& attempt_;
  const Duration stall_timeout_;
  CongestionControl& congestion_;
  const Cancel& cancel_;
  std::atomic<AttemptId> winner_ = AttemptId::none;
  bool hedged_ = false;
  Result<> hedge_result_;
  FiberGroup hedge_;
};

}  // namespace

Result<> run_hedged(const HedgedAttempt& attempt, Duration stall_timeout, CongestionControl& congestion,
                    const Cancel& cancel) {
  return HedgedRequest(attempt, stall_timeout, congestion, cancel).run();
}

}  // namespace feedline
