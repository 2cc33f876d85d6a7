// This folder decides what to fetch before it is read. There are three policies: DatasetPrefetcher for a tree
// of small files, LargeFilePrefetcher for readahead and for whole large files, and AccessHint for a
// reader that announces its reads. The first two run their long prefetches on a PrefetchRunner, which
// pauses and ends them with their readers.
#pragma once

#include <atomic>
#include <functional>

#include "base/thread_group.h"
#include "read/bulk_fetch.h"

namespace feedline {

/// When the readers of one folder or model last read, and when the next prefetch for them may start.
/// Thread-safe.
class ReaderActivity {
 public:
  explicit ReaderActivity(const Clock& clock) : clock_(clock) {}

  void record_read() { last_read_ = clock_.now(); }
  [[nodiscard]] Duration idle_for() const { return clock_.now() - last_read_.load(); }

  /// Whether no prefetch is running for these readers, and the cool-down after the last one is over.
  [[nodiscard]] bool may_start_prefetch() const { return clock_.now() >= next_prefetch_.load(); }

 private:
  friend class PrefetchRunner;

  const Clock& clock_;
  std::atomic<Instant> last_read_ = clock_.now();
  std::atomic<Instant> next_prefetch_;
};

/// Runs a view's long prefetches, each on a thread of its own that adds objects to a BulkFetch. Thread-safe.
class PrefetchRunner {
 public:
  /// `may_continue` blocks while the readers pause, and returns false once the prefetch should end.
  using PrefetchTask =
      std::function<Result<>(BulkFetch& bulk_fetch, const std::function<bool()>& may_continue)>;

  PrefetchRunner(Fetcher& fetcher, Scheduler& scheduler, const Clock& clock)
      : fetcher_(fetcher), scheduler_(scheduler), clock_(clock) {}

  [[nodiscard]] const Clock& clock() const { return clock_; }
  [[nodiscard]] ChunkPeers* peers() const { return fetcher_.peers(); }

  struct Prefetch {
    std::string protected_prefix;  ///< It evicts only idle bytes, and none under this prefix.
    PrefetchTask task;
    decltype(Fetcher::FetchOptions::is_read_soon) is_read_soon;
    std::function<bool()> is_ahead = [] { return false; };  ///< It pauses while this returns true.
    bool stays_at_owner = false;                            ///< That of Fetcher::FetchOptions.
  };

  /// Does nothing unless `readers->may_start_prefetch()`.
  void start(const std::shared_ptr<ReaderActivity>& readers, Prefetch prefetch);

  [[nodiscard]] bool is_running() const { return running_ > 0; }

  /// Waits for the prefetches to end. They end at the latest when the scheduler has stopped.
  void join() { threads_.join(); }

 private:
  Fetcher& fetcher_;
  Scheduler& scheduler_;
  const Clock& clock_;
  std::atomic<unsigned> running_ = 0;
  ThreadGroup threads_;
};

}  // namespace feedline
