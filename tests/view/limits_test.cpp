// What happens when a queue is full or a limit is passed, and afterwards.
#include "cluster/notices/invalidation_sender.h"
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

TEST(Limits, InvalidationsPastTheLimitAreMergedAndNoneIsLost) {
  Promise<bool> resume;
  std::vector<cluster::Invalidation::ChangedKey> sent;
  cluster::InvalidationSender sender(
      [&](const std::vector<cluster::Invalidation::ChangedKey>& keys, const Cancel& cancel) {
        resume.wait(cancel);
        sent.append_range(keys);
      });
  std::vector<cluster::Invalidation::ChangedKey> added = {{.origin = "first", .key = "other/one"}};
  for (int number = 0; number < 102'000; ++number) {
    added.push_back({.origin = "second", .key = format_text("runs/7/step-{}/part", number)});
  }
  for (const cluster::Invalidation::ChangedKey& key : added) {
    sender.add(key);
  }
  resume.set_value(true);
  ASSERT_TRUE(sender.flush(never_cancel));

  std::set<std::string> sent_keys;
  for (const cluster::Invalidation::ChangedKey& key : sent) {
    sent_keys.insert(key.origin + ' ' + key.key + (key.is_tree ? "/" : ""));
  }
  EXPECT_TRUE(sent_keys.contains("first other/one") || sent_keys.contains("first other/"));
  EXPECT_TRUE(sent_keys.contains("second runs/7/"));
  EXPECT_TRUE(sent_keys.contains("second " + added.back().key));
}

}  // namespace
}  // namespace feedline
