#include "sources/race.h"

#include <atomic>

#include "base/thread_group.h"
#include "base/units.h"

namespace feedline {
namespace {

enum class Runner : std::uint8_t { nobody, first, hedge };

class Race {
 public:
  Race(const Attempt& attempt, Duration stall_limit, Health& health, const Cancel& cancel)
      : attempt_(attempt), stall_limit_(stall_limit), health_(health), cancel_(cancel) {}

  Result<> run() {
    Result<> outcome = run_as(Runner::first);
    const bool lasting = !outcome && outcome.error().kind != ErrorKind::unavailable;
    if (lasting) {
      claim(Runner::first);
    }
    hedge_.join();
    return winner_ == Runner::hedge ? hedge_outcome_ : outcome;
  }

 private:
  bool claim(Runner runner) {
    Runner expected = Runner::nobody;
    return winner_.compare_exchange_strong(expected, runner) || expected == runner;
  }

  Result<> run_as(Runner runner) {
    const Instant start = SteadyClock::now();
    Instant progress = start;
    bool answered = false;
    bool stalled = false;
    const Deliver deliver = [&](const std::function<Result<>()>& hand_over) -> Result<> {
      if (!claim(runner)) {
        return cancelled();
      }
      if (!std::exchange(answered, true)) {
        health_.answered(SteadyClock::now() - start);
      }
      Result<> taken = hand_over();
      progress = SteadyClock::now();
      return taken;
    };
    health_.asked();
    Result<> outcome = attempt_(deliver, [&] {
      const Duration waited = SteadyClock::now() - progress;
      if (runner == Runner::first && !answered) {
        consider_hedge(waited);
      }
      stalled = waited > stall_limit_;
      const Runner winner = winner_;
      return stalled || (winner != Runner::nobody && winner != runner) || cancel_();
    });
    if (!outcome && stalled) {
      return fail(ErrorKind::unavailable, "no answer for {}", format_duration(stall_limit_));
    }
    if (!outcome && !answered) {
      report(outcome.error().kind, SteadyClock::now() - start);
    }
    return outcome;
  }

  void consider_hedge(Duration waited) {
    if (!hedged_ && health_.should_hedge(waited)) {
      hedged_ = true;
      hedge_.spawn([this] { hedge_outcome_ = run_as(Runner::hedge); });
    }
  }

  void report(ErrorKind kind, Duration latency) {
    if (kind == ErrorKind::throttled) {
      health_.throttled();
    } else if (kind != ErrorKind::unavailable && kind != ErrorKind::cancelled) {
      health_.answered(latency);
    }
  }

  const Attempt& attempt_;
  const Duration stall_limit_;
  Health& health_;
  const Cancel& cancel_;
  std::atomic<Runner> winner_ = Runner::nobody;
  bool hedged_ = false;
  Result<> hedge_outcome_;
  ThreadGroup hedge_;
};

}  // namespace

Result<> race(const Attempt& attempt, Duration stall_limit, Health& health, const Cancel& cancel) {
  return Race(attempt, stall_limit, health, cancel).run();
}

}  // namespace feedline
