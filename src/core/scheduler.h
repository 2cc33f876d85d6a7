#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>

#include "base/cancel.h"
#include "base/mutex.h"
#include "base/thread_group.h"

namespace feedline {

/// The most urgent first: a reader is waiting, a preload or an access hint asked for it, readahead, and any
/// other prefetch.
enum class Priority : std::uint8_t { reader, requested, readahead, prefetch };

/// Runs one source's requests on threads that are started and ended with the load. Thread-safe.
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

  /// Makes `stopping` true, refuses new jobs, and waits for the accepted jobs.
  void stop();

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
  void wake_thread() FL_REQUIRES(mutex_);
  void run_jobs();

  const std::function<unsigned()> window_;
  std::atomic<bool> stopped_ = false;
  const Cancel stopping_ = [this] { return stopped_.load(); };

  Mutex mutex_;
  std::condition_variable job_startable_;
  std::condition_variable queue_drained_;
  std::array<Queue, 4> queues_ FL_GUARDED_BY(mutex_);
  unsigned running_weight_ FL_GUARDED_BY(mutex_) = 0;
  unsigned idle_threads_ FL_GUARDED_BY(mutex_) = 0;
  bool is_waking_ FL_GUARDED_BY(mutex_) = false;  // A thread has been woken, and will wake the next.
  ThreadGroup threads_;
};

}  // namespace feedline
