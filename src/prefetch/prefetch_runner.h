#pragma once

#include <atomic>
#include <functional>

#include "base/thread_group.h"
#include "metadata/tree_walker.h"
#include "read/bulk_fetch.h"

namespace feedline {

/// The readers whom a guess is for. Thread-safe.
class ReaderActivity {
 public:
  void record_read() { last_read_ = SteadyClock::now(); }
  [[nodiscard]] Duration idle_for() const { return SteadyClock::now() - last_read_.load(); }

  /// Whether no guess runs for them, and the last is long enough ago.
  [[nodiscard]] bool may_start_prefetch() const { return SteadyClock::now() >= next_prefetch_.load(); }

 private:
  friend class PrefetchRunner;

  std::atomic<Instant> last_read_ = SteadyClock::now();
  std::atomic<Instant> next_prefetch_;
};

/// Runs the guesses of one view, each on a thread that feeds a sweep. Thread-safe.
class PrefetchRunner {
 public:
  /// `may_go_on` waits while the readers pause, and turns false when they have stopped.
  using PrefetchTask = std::function<Result<>(BulkFetch& sweep, const std::function<bool()>& may_go_on)>;

  PrefetchRunner(Fetcher& fetcher, Scheduler& scheduler) : fetcher_(fetcher), scheduler_(scheduler) {}

  /// Does nothing unless the audience is open to it. The guess displaces only idle bytes, and none of those
  /// under `spared`. It is held up while `is_ahead`.
  void start(
      const std::shared_ptr<ReaderActivity>& readers, std::string protected_prefix, PrefetchTask task,
      std::function<bool()> is_ahead = [] { return false; });

  /// Waits for the guesses to end, which they do once the scheduler has stopped.
  void join() { threads_.join(); }

 private:
  Fetcher& fetcher_;
  Scheduler& scheduler_;
  std::atomic<unsigned> running_ = 0;
  ThreadGroup threads_;
};

}  // namespace feedline
