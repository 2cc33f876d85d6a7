#pragma once

#include "base/condition_variable.h"
#include "base/mutex.h"
#include "core/scheduler.h"
#include "read/fetcher.h"

namespace feedline {

/// Fetches many objects concurrently, as fast as the scheduler starts their requests. Only one caller at a
/// time may add objects.
class BulkFetch {
 public:
  struct Options {
    Priority priority = Priority::prefetch;
    Fetcher::FetchOptions fetch_options;
    Cancel cancel = never_cancel;

    /// If set, it is called instead of fetching into this machine's disk cache.
    std::function<Result<Fetcher::FetchStatus>(const Object& object, ChunkRange range, const Cancel& cancel)>
        fetch;

    /// Is called, on any thread, for each part of an object that is cached or has failed.
    std::function<void(const Object& object, std::uint64_t bytes, const Result<>& result)> on_part =
        [](const auto&...) {};
  };

  BulkFetch(Fetcher& fetcher, Scheduler& scheduler, Options options);
  BulkFetch(BulkFetch&&) = delete;
  ~BulkFetch() { wait(); }

  /// Fetches all of the object, beginning at the chunk group of `first_chunk` and wrapping round.
  /// `may_continue` is called before each request, and may block or return false. Fails as `cancelled` if it
  /// returned false or the disk cache is full.
  Result<> add(const Object& object, std::uint64_t first_chunk = 0,
               const std::function<bool()>& may_continue = {});

  /// Fetches a range within one chunk group, with one request.
  Result<> add_range(const Object& object, ChunkRange range) {
    return submit(std::make_shared<const Object>(object), range);
  }

  /// Waits for all that was added.
  void wait();

  [[nodiscard]] bool is_full() const { return full_; }

 private:
  Result<> submit(const std::shared_ptr<const Object>& object, ChunkRange range);
  void fetch(const Object& object, ChunkRange range);
  void finish_job(std::uint64_t bytes);

  Fetcher& fetcher_;
  Scheduler& scheduler_;
  const Options options_;
  const Cancel cancel_;
  std::atomic<bool> full_ = false;

  Mutex mutex_;
  ConditionVariable job_ended_;
  std::uint64_t pending_bytes_ FL_GUARDED_BY(mutex_) = 0;  // Of the jobs that are queued or running.
  bool is_paced_ FL_GUARDED_BY(mutex_) = false;            // `submit` waits for a job to end.
};

}  // namespace feedline
