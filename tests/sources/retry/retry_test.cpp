// Only the backoff takes real time. Timeouts follow the fake clock.
#include "sources/retry/retry.h"

#include "support/fake_clock.h"
#include "support/scratch.h"

namespace feedline {
namespace {

class RetryLoop : public testing::Test {
 protected:
  Result<> run(const std::function<Result<>(Duration stall_timeout)>& attempt,
               const Cancel& cancel = never_cancel) {
    const auto counted = [&](Duration stall_timeout) {
      ++attempts;
      return attempt(stall_timeout);
    };
    return retry(counted, [this] { return received; }, policy, congestion, cancel);
  }

  /// An attempt that takes this long, and then fails with a transient error.
  Result<> fail_after(Duration duration) {
    clock.advance(duration);
    return fail(ErrorKind::unavailable, "error {}", attempts);
  }

  FakeClock clock;
  CongestionControl congestion{{}, clock};
  RetryPolicy policy{.timeout = 1min, .stall_timeout = 1s};
  std::size_t attempts = 0;
  std::uint64_t received = 0;
};

TEST_F(RetryLoop, RetriesEachKindOfTransientError) {
  const std::vector kinds{ErrorKind::unavailable, ErrorKind::throttled, ErrorKind::expired};
  EXPECT_TRUE(run(
      [&](Duration) { return attempts > kinds.size() ? Result<>() : fail(kinds[attempts - 1], "error"); }));
  EXPECT_EQ(attempts, 4U);
}

TEST_F(RetryLoop, ReturnsAPermanentErrorAtOnce) {
  for (const ErrorKind kind :
       {ErrorKind::failed, ErrorKind::denied, ErrorKind::not_found, ErrorKind::stale}) {
    attempts = 0;
    EXPECT_EQ(kind_of(run([&](Duration) { return fail(kind, "error"); })), kind);
    EXPECT_EQ(attempts, 1U);
  }
}

TEST_F(RetryLoop, GivesUpAfterItsTimeoutWithTheLastError) {
  const Result<> result = run([&](Duration) { return fail_after(25s); });
  ASSERT_EQ(kind_of(result), ErrorKind::unavailable);
  EXPECT_EQ(result.error().message, "error 3. Gave up after 60s, which --patience sets");
}

TEST_F(RetryLoop, ProgressRestartsTheTimeout) {
  EXPECT_FALSE(run([&](Duration) {
    received += attempts <= 3 ? 1 : 0;
    return fail_after(2min);
  }));
  EXPECT_EQ(attempts, 4U);
}

TEST_F(RetryLoop, TheTimeoutCountsFromTheStartOfAnOutage) {
  congestion.begin_call();
  congestion.on_request();
  clock.advance(50s);
  EXPECT_FALSE(run([&](Duration) { return fail_after(11s); }));
  EXPECT_EQ(attempts, 1U);
}

TEST_F(RetryLoop, OnlyAStallDoublesTheStallTimeout) {
  std::vector<std::int64_t> seconds;
  must(run([&](Duration stall_timeout) {
    seconds.push_back(stall_timeout / 1s);
    return attempts == 4 ? Result<>() : fail_after(attempts == 2 ? 0s : stall_timeout + 1ms);
  }));
  EXPECT_EQ(seconds, (std::vector<std::int64_t>{1, 2, 2, 4}));
}

TEST_F(RetryLoop, ACancelledCallNamesTheLastError) {
  const Result<> result = run([&](Duration) { return fail_after(0s); }, [&] { return attempts == 2; });
  ASSERT_EQ(kind_of(result), ErrorKind::cancelled);
  EXPECT_EQ(result.error().message, "error 2");
}

}  // namespace
}  // namespace feedline
