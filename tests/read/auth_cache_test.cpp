#include "support/read_path.h"

namespace feedline {
namespace {

/// An auth cache over a source whose credentials a test can revoke.
struct RevocableAuth {
  explicit RevocableAuth(AuthCache::Scope scope) : cache(1min, scope, retrying_source, scheduler, clock) {}
  RevocableAuth(RevocableAuth&&) = delete;
  ~RevocableAuth() { scheduler.stop(); }

  std::optional<ErrorKind> check(const std::string& key) {
    return kind_of(cache.check({.key = key}, never_cancel));
  }

  FakeClock clock;
  MemoryBucket bucket;
  std::unique_ptr<ReadLoggingSource> owned_source = std::make_unique<ReadLoggingSource>(bucket);
  ReadLoggingSource& source = *owned_source;
  RetryingSource retrying_source{std::move(owned_source), {}};
  Scheduler scheduler{[] { return 1U; }};
  AuthCache cache;
};

TEST(AuthCache, ARevocationShowsOnceTheTtlHasPassed) {
  RevocableAuth auth(AuthCache::Scope::source);
  EXPECT_EQ(auth.check("a/file"), std::nullopt);
  auth.source.deny("");
  auth.clock.advance(59s);
  EXPECT_EQ(auth.check("b/file"), std::nullopt);
  auth.clock.advance(2s);
  EXPECT_EQ(auth.check("a/file"), ErrorKind::denied);
  auth.source.deny(std::nullopt);
  EXPECT_EQ(auth.check("a/file"), std::nullopt);
}

TEST(AuthCache, AnAcceptedReadCountsFromWhenItWasSentAndSavesTheProbe) {
  RevocableAuth auth(AuthCache::Scope::source);
  auth.source.deny("");
  auth.cache.record_accepted(auth.clock.now() - 50s, "file");
  EXPECT_EQ(auth.check("file"), std::nullopt);
  auth.clock.advance(11s);
  EXPECT_EQ(auth.check("file"), ErrorKind::denied);
}

TEST(AuthCache, WithTheFolderScopeEachFolderIsProbed) {
  RevocableAuth auth(AuthCache::Scope::folder);
  auth.source.deny("private/");
  EXPECT_EQ(auth.check("public/file"), std::nullopt);
  EXPECT_EQ(auth.check("private/file"), ErrorKind::denied);
  auth.source.deny("");
  EXPECT_EQ(auth.check("public/other"), std::nullopt);
}

TEST(AuthCache, AStoppedSchedulerCancelsTheCheck) {
  RevocableAuth auth(AuthCache::Scope::source);
  auth.scheduler.stop();
  EXPECT_EQ(auth.check("file"), ErrorKind::cancelled);
}

TEST(AuthCache, AFullQueueDoesNotLetRevokedCredentialsPass) {
  Promise<bool> resume;
  RevocableAuth auth(AuthCache::Scope::source);
  auth.source.deny("");
  // The queue stays full once the jobs that fit the window and the readers' headroom have started.
  for (int accepted = 0; accepted < 1 + 64 + 512;) {
    const auto wait = [&] { resume.wait(auth.scheduler.stopping()); };
    accepted += auth.scheduler.try_submit(Priority::reader, 1, wait) ? 1 : 0;
  }
  // The queue drains only once the check has had to wait.
  int polls = 0;
  const Cancel drain = [&] {
    if (++polls == 2) {
      resume.set_value(true);
    }
    return false;
  };
  EXPECT_EQ(kind_of(auth.cache.check({.key = "file"}, drain)), ErrorKind::denied);
  auth.scheduler.stop();
}

}  // namespace
}  // namespace feedline
