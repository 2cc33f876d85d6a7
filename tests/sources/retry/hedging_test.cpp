#include "sources/retry/hedging.h"

#include <atomic>
#include <latch>

#include "support/fake_clock.h"
#include "support/scratch.h"

namespace feedline {
namespace {

class Hedging : public testing::Test {
 protected:
  /// The two attempts run on different threads. Only `first` may advance the clock.
  Result<> run(const HedgedAttempt& first, const HedgedAttempt& second = {},
               Duration stall_timeout = kForever) {
    const HedgedAttempt attempt = [&](const OutputGate& gate, const Cancel& cancel) {
      const HedgedAttempt& chosen = ++attempts == 1 ? first : second;
      return chosen ? chosen(gate, cancel) : fail(ErrorKind::failed, "no hedge was expected");
    };
    return run_hedged(attempt, stall_timeout, congestion, never_cancel);
  }

  Result<> emit(const OutputGate& gate, std::string_view text) {
    return gate([&] {
      output += text;
      return Result<>();
    });
  }

  /// A slow request starts its hedge when it polls `cancel`. Returns what `cancel` does.
  bool poll_after(Duration duration, const Cancel& cancel) {
    bool is_cancelled = false;
    for (; duration > 0s; duration -= kCancelPoll) {
      clock.advance(kCancelPoll);
      is_cancelled = cancel();
    }
    return is_cancelled;
  }

  FakeClock clock;
  CongestionControl congestion{{}, clock};
  std::atomic<int> attempts = 0;
  std::string output;
  std::latch step_done{1};
};

TEST_F(Hedging, ARequestIsNotHedgedBeforeItIsSlowOrOnceItResponds) {
  must(run([&](const OutputGate& gate, const Cancel& cancel) {
    EXPECT_FALSE(poll_after(100ms, cancel));
    must(emit(gate, "head "));
    EXPECT_FALSE(poll_after(1min, cancel));
    return emit(gate, "tail");
  }));
  EXPECT_EQ(attempts, 1);
  EXPECT_EQ(output, "head tail");
}

TEST_F(Hedging, AHedgeThatRespondsFirstShutsOutTheSlowRequest) {
  const HedgedAttempt first = [&](const OutputGate& gate, const Cancel& cancel) {
    poll_after(2s, cancel);
    step_done.wait();
    EXPECT_TRUE(cancel());
    return emit(gate, "first");
  };
  must(run(first, [&](const OutputGate& gate, const Cancel&) {
    return emit(gate, "hedge").transform([&] { step_done.count_down(); });
  }));
  EXPECT_EQ(output, "hedge");
}

TEST_F(Hedging, ASlowRequestThatStillRespondsFirstShutsOutItsHedge) {
  const HedgedAttempt first = [&](const OutputGate& gate, const Cancel& cancel) {
    poll_after(2s, cancel);
    poll_after(2s, cancel);
    return emit(gate, "first").transform([&] { step_done.count_down(); });
  };
  must(run(first, [&](const OutputGate& gate, const Cancel& cancel) {
    step_done.wait();
    EXPECT_TRUE(cancel());
    return emit(gate, "hedge");
  }));
  EXPECT_EQ(attempts, 2);
  EXPECT_EQ(output, "first");
}

TEST_F(Hedging, AHedgeOutlivesATransientErrorOfTheFirstRequest) {
  const HedgedAttempt first = [&](const OutputGate&, const Cancel& cancel) {
    poll_after(2s, cancel);
    step_done.count_down();
    return fail(ErrorKind::unavailable, "the connection was reset");
  };
  must(run(first, [&](const OutputGate& gate, const Cancel&) {
    step_done.wait();
    return emit(gate, "hedge");
  }));
  EXPECT_EQ(output, "hedge");
}

TEST_F(Hedging, APermanentErrorCancelsTheHedge) {
  const HedgedAttempt first = [&](const OutputGate&, const Cancel& cancel) {
    poll_after(2s, cancel);
    return fail(ErrorKind::denied, "denied");
  };
  const HedgedAttempt hangs = [](const OutputGate&, const Cancel& cancel) {
    EXPECT_FALSE(sleep_for(kForever, cancel));
    return cancelled();
  };
  EXPECT_EQ(kind_of(run(first, hangs)), ErrorKind::denied);
  EXPECT_EQ(attempts, 2);
}

TEST_F(Hedging, AStallIsATransientErrorAndCountsFromTheLastOutput) {
  const HedgedAttempt stalls = [&](const OutputGate& gate, const Cancel& cancel) {
    for (int piece = 0; piece < 3; ++piece) {
      must(emit(gate, "piece"));
      EXPECT_FALSE(poll_after(2s, cancel));
    }
    EXPECT_TRUE(poll_after(2s, cancel));
    return cancelled();
  };
  EXPECT_EQ(kind_of(run(stalls, {}, 3s)), ErrorKind::unavailable);
}

TEST_F(Hedging, ATimeInWhichTheProcessDidNotRunIsNoStall) {
  const HedgedAttempt is_paused = [&](const OutputGate& gate, const Cancel& cancel) {
    must(emit(gate, "head"));
    clock.advance(1min);
    EXPECT_FALSE(cancel());
    EXPECT_TRUE(poll_after(3s, cancel));
    return cancelled();
  };
  EXPECT_EQ(kind_of(run(is_paused, {}, 3s)), ErrorKind::unavailable);
}

TEST_F(Hedging, CongestionControlSeesThrottlingAndTakesADenialAsAResponse) {
  const auto fail_with = [&](ErrorKind kind) {
    attempts = 0;
    EXPECT_EQ(kind_of(run([&](const OutputGate&, const Cancel&) { return fail(kind, "error"); })), kind);
  };
  fail_with(ErrorKind::unavailable);
  fail_with(ErrorKind::throttled);
  EXPECT_EQ(congestion.throttles(), 1U);
  EXPECT_TRUE(congestion.silent_since());
  fail_with(ErrorKind::denied);
  EXPECT_FALSE(congestion.silent_since());
}

}  // namespace
}  // namespace feedline
