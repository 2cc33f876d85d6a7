// What happens when a queue is full or a limit is passed, and afterwards.
#include "cluster/membership/invalidation_sender.h"
#include "support/memory_bucket.h"
#include "support/scratch.h"
#include "view/view.h"

namespace feedline {
namespace {

/// A source whose every response is `error` while that is set.
class RefusingSource final : public Source {
 public:
  explicit RefusingSource(MemoryBucket& bucket, const std::optional<Error>& error)
      : inner_(bucket.source()), error_(error) {}

  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override {
    return error_ ? std::unexpected(*error_) : inner_->list(request, cancel);
  }
  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override {
    return error_ ? std::unexpected(*error_) : inner_->stat(key, cancel);
  }
  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override {
    return error_ ? std::unexpected(*error_) : inner_->read(request, sink, cancel);
  }
  [[nodiscard]] bool lists_in_bulk() const override { return true; }
  SourceWriter& writer() override { return inner_->writer(); }

 private:
  const std::unique_ptr<Source> inner_;
  const std::optional<Error>& error_;
};

TEST(Limits, AFolderThatWasTooLargeIsListedAgainAfterARefreshOrItsTtl) {
  for (const Duration ttl : {kForever, Duration(0)}) {
    MemoryBucket bucket;
    bucket.put("folder/file", "bytes");
    std::optional<Error> error = Error{.kind = ErrorKind::too_large};
    const Scratch scratch;
    const auto cache =
        must(Cache::open({.folder = scratch.path(), .capacity = 64 * kMiB, .memory = 32 * kMiB}));
    View view(*cache, {{"memory", "reader"}, std::make_unique<RefusingSource>(bucket, error)}, {.ttl = ttl});
    EXPECT_EQ(kind_of(view.catalog().list("folder/", never_cancel)), ErrorKind::too_large);
    error.reset();
    if (ttl == kForever) {
      EXPECT_EQ(kind_of(view.catalog().list("folder/", never_cancel)), ErrorKind::too_large);
      EXPECT_EQ(bucket.requests(), 0U);
      cache->refresh("memory", "");
    }
    EXPECT_EQ(must(view.catalog().list("folder/", never_cancel)).listing->size(), 1U);
  }
}

TEST(Limits, AFullQueueDoesNotPassRevokedCredentials) {
  MemoryBucket bucket;
  const std::optional<Error> error = Error{.kind = ErrorKind::denied};
  RetryingSource source(std::make_unique<RefusingSource>(bucket, error), {});
  Promise<bool> resume;
  Scheduler scheduler([] { return 0; });
  AuthCache auth_cache(1s, AuthCache::Scope::source, source, scheduler);
  const auto wait = [&] { resume.wait(scheduler.stopping()); };
  // The queue stays full once the jobs that may run at all have started.
  for (int accepted = 0; accepted < 64 + 512;) {
    accepted += scheduler.try_submit(Priority::reader, 1, wait) ? 1 : 0;
  }
  // The queue drains only once the check has had to wait.
  int polls = 0;
  const Cancel drain = [&] {
    if (++polls == 2) {
      resume.set_value(true);
    }
    return false;
  };
  EXPECT_EQ(kind_of(auth_cache.check({.key = "file"}, drain)), ErrorKind::denied);
  scheduler.stop();
}

TEST(Limits, NoticesPastTheLimitAreMergedAndNoneIsLost) {
  Promise<bool> resume;
  std::vector<cluster::Invalidation::ChangedKey> posted;
  cluster::InvalidationSender bulletin(
      [&](const std::vector<cluster::Invalidation::ChangedKey>& keys, const Cancel& cancel) {
        resume.wait(cancel);
        posted.append_range(keys);
      });
  std::vector<cluster::Invalidation::ChangedKey> added = {{.origin = "first", .key = "other/one"}};
  for (int number = 0; number < 102'000; ++number) {
    added.push_back({.origin = "second", .key = format_text("runs/7/step-{}/part", number)});
  }
  for (const cluster::Invalidation::ChangedKey& key : added) {
    bulletin.add(key);
  }
  resume.set_value(true);
  ASSERT_TRUE(bulletin.flush(never_cancel));

  std::set<std::string> told;
  for (const cluster::Invalidation::ChangedKey& key : posted) {
    told.insert(key.origin + ' ' + key.key + (key.is_tree ? "/" : ""));
  }
  EXPECT_TRUE(told.contains("first other/one") || told.contains("first other/"));
  EXPECT_TRUE(told.contains("second runs/7/"));
  EXPECT_TRUE(told.contains("second " + added.back().key));
}

}  // namespace
}  // namespace feedline
