#include "core/scheduler.h"

#include <utility>

namespace feedline {
namespace {

/// Two full windows: enough that no thread runs out of work, and little to undo when a prefetch is cancelled.
constexpr unsigned kMaxQueuedWeight = 512;

/// How far the jobs that readers wait for may exceed the window.
constexpr unsigned kReaderHeadroom = 64;
constexpr Duration kThreadIdleTimeout = 5s;

}  // namespace

bool Scheduler::try_submit(Priority priority, unsigned weight, Job job) {
  const MutexLock lock(mutex_);
  Queue& queue = queues_[std::to_underlying(priority)];
  return queue.weight < kMaxQueuedWeight && push(queue, weight, std::move(job));
}

bool Scheduler::submit(Priority priority, unsigned weight, Job job, const Cancel& cancel) {
  MutexLock lock(mutex_);
  Queue& queue = queues_[std::to_underlying(priority)];
  return wait_for(queue_drained_, lock, cancel, [&] { return queue.weight < kMaxQueuedWeight; }) &&
         push(queue, weight, std::move(job));
}

void Scheduler::stop() {
  {
    const MutexLock lock(mutex_);
    stopped_ = true;
  }
  job_startable_.notify_all();
  threads_.join();
}

bool Scheduler::push(Queue& queue, unsigned weight, Job job) {
  if (stopped_) {
    return false;
  }
  queue.jobs.push_back({weight, std::move(job)});
  queue.weight += weight;
  wake_thread();
  return true;
}

Scheduler::Queue* Scheduler::next_queue() {
  for (Queue& queue : queues_) {
    if (!queue.jobs.empty()) {
      const unsigned limit = window_() + (&queue == queues_.data() ? kReaderHeadroom : 0);
      return running_weight_ < limit ? &queue : nullptr;
    }
  }
  return nullptr;
}

void Scheduler::wake_thread() {
  if (is_waking_ || next_queue() == nullptr) {
    return;
  }
  if (idle_threads_ > 0) {
    is_waking_ = true;
    job_startable_.notify_one();
  } else if (!stopped_) {
    is_waking_ = threads_.spawn([this] { run_jobs(); });
  }
}

void Scheduler::run_jobs() {
  MutexLock lock(mutex_);
  is_waking_ = false;
  for (bool timed_out = false;;) {
    Queue* queue = next_queue();
    if (queue == nullptr) {
      if (stopped_ || timed_out) {
        return;
      }
      ++idle_threads_;
      timed_out = job_startable_.wait_for(lock, kThreadIdleTimeout) == std::cv_status::timeout;
      --idle_threads_;
      is_waking_ = false;
      continue;
    }
    QueuedJob next = std::move(queue->jobs.front());
    queue->jobs.pop_front();
    queue->weight -= next.weight;
    running_weight_ += next.weight;
    // Waking a producer once per half queue, not once per job, saves thousands of switches a second.
    if (queue->weight <= kMaxQueuedWeight / 2) {
      queue_drained_.notify_all();
    }
    wake_thread();
    lock.unlock();
    std::exchange(next.job, nullptr)();
    lock.lock();
    running_weight_ -= next.weight;
    timed_out = false;
  }
}

}  // namespace feedline
