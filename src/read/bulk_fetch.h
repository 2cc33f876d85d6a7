#pragma once

#include <condition_variable>

#include "base/mutex.h"
#include "core/scheduler.h"
#include "read/fetcher.h"

namespace feedline {

/// How many small requests a request for so many bytes counts as.
unsigned request_weight(std::uint64_t bytes);

/// Fetches many objects at once, as fast as the scheduler takes them. One thread feeds it.
class BulkFetch {
 public:
  struct Options {
    Priority priority = Priority::prefetch;
    Fetcher::FetchOptions fetch_options;
    Cancel cancel = never_cancel;

    /// If set, it takes the place of a fetch into this machine's store.
    std::function<Result<Fetcher::FetchStatus>(const Object& object, ChunkRange range, const Cancel& cancel)>
        fetch;

    /// Told of each part of an object, on any thread.
    std::function<void(const Object& object, std::uint64_t bytes, const Result<>& outcome)> on_part =
        [](const auto&...) {};
  };

  BulkFetch(Fetcher& fetcher, Scheduler& scheduler, Options options);
  BulkFetch(BulkFetch&&) = delete;
  ~BulkFetch() { wait(); }

  /// Fetches all of the object, beginning at a chunk and wrapping round. Before each request, `may_go_on`
  /// can hold it up or end it. Fails as `cancelled` if it was ended or the store is full.
  Result<> add(const Object& object, std::uint64_t start = 0, const std::function<bool()>& may_continue = {});

  /// The same for chunks of one group, with one request.
  Result<> add_range(const Object& object, ChunkRange range) {
    return submit(std::make_shared<const Object>(object), range);
  }

  /// Waits for all that was added.
  void wait();

  [[nodiscard]] bool is_full() const { return full_; }

 private:
  Result<> submit(const std::shared_ptr<const Object>& object, ChunkRange range);
  void fetch(const Object& object, ChunkRange range);
  void finish_job();

  Fetcher& fetcher_;
  Scheduler& scheduler_;
  const Options options_;
  const Cancel cancel_;
  std::atomic<bool> full_ = false;

  Mutex mutex_;
  std::condition_variable idle_;
  std::uint64_t jobs_ = 0;  // Guarded by mutex_.
};

}  // namespace feedline
