#pragma once

#include "read/bulk_fetch.h"
#include "support/fake_clock.h"
#include "support/memory_bucket.h"
#include "support/scratch.h"

namespace feedline {

/// A bucket's source that records its reads, and can refuse every request. Thread-safe.
class ReadLoggingSource final : public Source {
 public:
  explicit ReadLoggingSource(MemoryBucket& bucket) : inner_(bucket.source()) {}

  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override {
    return inner_->list(request, cancel);
  }

  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override {
    FL_TRY(check(key));
    return inner_->stat(key, cancel);
  }

  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override {
    FL_TRY(check(request.key));
    if (before_read) {
      before_read();
    }
    Result<> result = inner_->read(request, sink, cancel);
    const MutexLock lock(mutex_);
    reads_.push_back(format_text("{} {}+{}", request.key, request.offset / kChunkBytes,
                                 divide_up(request.length, kChunkBytes)));
    read_ended_.notify_all();
    return result;
  }

  [[nodiscard]] bool lists_in_bulk() const override { return true; }
  SourceWriter& writer() override { return inner_->writer(); }

  /// From here on, requests for the keys that start with `prefix` are denied. Nothing allows all keys.
  void deny(std::optional<std::string> prefix) {
    const MutexLock lock(mutex_);
    denied_prefix_ = std::move(prefix);
  }

  /// The reads since the last call, each as "KEY FIRST_CHUNK+CHUNKS". Waits until there are `at_least`.
  std::vector<std::string> take_reads(std::size_t at_least = 0) {
    MutexLock lock(mutex_);
    EXPECT_TRUE(
        read_ended_.wait_for(lock, 1min, [&] FL_REQUIRES(mutex_) { return reads_.size() >= at_least; }));
    return std::exchange(reads_, {});
  }

  std::function<void()> before_read;  ///< Set it while no read is under way.

 private:
  Result<> check(const std::string& key) {
    const MutexLock lock(mutex_);
    return denied_prefix_ && key.starts_with(*denied_prefix_) ? fail(ErrorKind::denied, "denied")
                                                              : Result<>();
  }

  const std::unique_ptr<Source> inner_;
  Mutex mutex_;
  ConditionVariable read_ended_;
  std::vector<std::string> reads_ FL_GUARDED_BY(mutex_);
  std::optional<std::string> denied_prefix_ FL_GUARDED_BY(mutex_);
};

/// A fetcher with all that it needs, over a bucket in memory and a fake clock. Its reads are neither retried
/// nor hedged, and the scheduler runs one prefetch at a time, so the source's log of reads is the same in
/// each run.
struct ReadPath {
  using Reads = std::vector<std::string>;

  static constexpr std::uint64_t kCapacity = 512 * kMiB;
  static constexpr Duration kAuthTtl = 1min;

  ReadPath() = default;
  ReadPath(ReadPath&&) = delete;
  ~ReadPath() { scheduler.stop(); }

  Object put(const std::string& key, const std::string& bytes) {
    bucket.put(key, bytes);
    const ObjectInfo info = must(bucket.source()->stat(key, never_cancel));
    return {.origin = identity.origin, .key = key, .version = info.version, .size = info.size};
  }

  /// Waits until the jobs that have been submitted are done.
  void drain() {
    const auto done = std::make_shared<Promise<bool>>();
    ASSERT_TRUE(scheduler.submit(Priority::prefetch, 1, [done] { done->set_value(true); }, never_cancel));
    done->wait(never_cancel);
    resources.drain_writes();
  }

  /// Leaves the disk cache no room.
  void fill_disk() { other_bytes = kCapacity; }

  const Scratch scratch;
  const SourceIdentity identity{.origin = "memory", .principal = "reader"};
  FakeClock clock;
  MemoryBucket bucket;
  ReadLoggingSource source{bucket};
  RetryingSource retrying_source{bucket.source(), {}};
  std::atomic<std::uint64_t> other_bytes = 0;
  const std::unique_ptr<DiskCache> disk_cache =
      must(DiskCache::open({.folder = scratch.path(), .capacity = kCapacity, .other_bytes = [this] {
                              return other_bytes.load();
                            }}));
  CacheCounters counters;
  MeterSet meters;
  Meter meter;
  const Limits limits = Limits::for_machine({.cores = 2}, 256 * kMiB);
  Bandwidth bandwidth;
  FetchResources resources{{limits, *disk_cache, bandwidth, counters, meters, clock}};
  Scheduler scheduler{[] { return 1U; }};
  AuthCache auth_cache{kAuthTtl, AuthCache::Scope::source, retrying_source, scheduler, clock};
  Fetcher fetcher{resources, identity, source, scheduler, auth_cache, nullptr, meter};
};

}  // namespace feedline
