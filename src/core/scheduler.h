#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "base/cancel.h"
#include "base/mutex.h"
#include "core/request_window.h"

namespace feedline {

/// The most urgent first: a reader is waiting, a preload or an access hint asked for it, readahead, and any
/// other prefetch.
enum class Priority : std::uint8_t { reader, requested, readahead, prefetch };

/// Runs one source's requests on fibers. Thread-safe.
///
/// A job's weight is the number of small requests that it counts as. Jobs start in order of priority while
/// the weight of the running jobs is below the congestion window. Jobs that a reader waits for may exceed the
/// window by a fixed headroom.
class Scheduler {
 public:
  using Job = std::move_only_function<void()>;

  explicit Scheduler(std::function<unsigned()> window) : window_(std::move(window)) {}
  Scheduler(Scheduler&&) = delete;
  ~Scheduler() { stop(); }

  /// Returns false if that priority's queue is full. A job that is accepted always runs.
  [[nodiscard]] bool try_submit(Priority priority, unsigned weight, Job job);

  /// Waits for room in the queue, and returns false if cancelled first.
  [[nodiscard]] bool submit(Priority priority, unsigned weight, Job job, const Cancel& cancel);

  /// Makes `stopping` true, and refuses new jobs. `stop` also waits for the accepted jobs.
  void begin_stop();
  void stop();

  [[nodiscard]] unsigned window() const { return window_(); }

  /// Jobs poll this to learn that they should end.
  [[nodiscard]] const Cancel& stopping() const { return stopping_; }

 private:
  struct QueuedJob {
    unsigned weight;
    Job job;
  };
  struct Queue {
    std::deque<QueuedJob> jobs;
    unsigned weight = 0;
  };

  bool push(Queue& queue, unsigned weight, Job job) FL_REQUIRES(mutex_);
  Queue* next_queue() FL_REQUIRES(mutex_);
  [[nodiscard]] unsigned max_queued_weight() const;
  std::optional<QueuedJob> take_next() FL_REQUIRES(mutex_);
  void start_jobs() FL_REQUIRES(mutex_);
  void run_jobs();

  const std::function<unsigned()> window_;
  std::atomic<bool> stopped_ = false;
  const Cancel stopping_ = [this] { return stopped_.load(); };

  Mutex mutex_;
  ConditionVariable queue_drained_;
  std::array<Queue, 4> queues_ FL_GUARDED_BY(mutex_);
  unsigned running_weight_ FL_GUARDED_BY(mutex_) = 0;
  unsigned starting_ FL_GUARDED_BY(mutex_) = 0;  // Fibers that have not yet taken their first job.
  FiberGroup fibers_;
};

}  // namespace feedline
