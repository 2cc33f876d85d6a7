#include "core/scheduler.h"

#include <utility>

namespace feedline {
namespace {

/// A queue holds two windows: enough that the window can grow, and little to undo when a prefetch is
/// cancelled.
constexpr unsigned kQueuedWindows = 2;
constexpr unsigned kMinQueuedWeight = 512;

/// How far the jobs that readers wait for may exceed the window.
constexpr unsigned kReaderHeadroom = 64;

}  // namespace

bool Scheduler::try_submit(Priority priority, unsigned weight, Job job) {
  const MutexLock lock(mutex_);
  Queue& queue = queues_[std::to_underlying(priority)];
  return queue.weight < max_queued_weight() && push(queue, weight, std::move(job));
}

bool Scheduler::submit(Priority priority, unsigned weight, Job job, const Cancel& cancel) {
  MutexLock lock(mutex_);
  Queue& queue = queues_[std::to_underlying(priority)];
  return wait_for(queue_drained_, lock, cancel, [&] { return queue.weight < max_queued_weight(); }) &&
         push(queue, weight, std::move(job));
}

void Scheduler::begin_stop() {
  const MutexLock lock(mutex_);
  stopped_ = true;
  start_jobs();
}

void Scheduler::stop() {
  begin_stop();
  fibers_.join();
}

unsigned Scheduler::max_queued_weight() const {
  return std::max(kQueuedWindows * window_(), kMinQueuedWeight);
}

bool Scheduler::push(Queue& queue, unsigned weight, Job job) {
  if (stopped_) {
    return false;
  }
  queue.jobs.push_back({weight, std::move(job)});
  queue.weight += weight;
  start_jobs();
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

std::optional<Scheduler::QueuedJob> Scheduler::take_next() {
  Queue* queue = next_queue();
  if (queue == nullptr) {
    return std::nullopt;
  }
  QueuedJob next = std::move(queue->jobs.front());
  queue->jobs.pop_front();
  queue->weight -= next.weight;
  running_weight_ += next.weight;
  // Waking a producer once per half queue, not once per job, saves thousands of switches a second.
  if (queue->weight <= max_queued_weight() / 2) {
    queue_drained_.notify_all();
  }
  return next;
}

void Scheduler::start_jobs() {
  // A fiber takes its job itself, so none is lost if a fiber can't be made. It then waits for a running one.
  const Queue* queue = next_queue();
  if (queue == nullptr) {
    return;
  }
  const unsigned room = std::max(window_(), running_weight_) - running_weight_;
  const std::size_t wanted =
      std::clamp<std::size_t>(room / std::max(queue->jobs.front().weight, 1U), 1, queue->jobs.size());
  while (starting_ < wanted && fibers_.spawn([this] { run_jobs(); })) {
    ++starting_;
  }
}

void Scheduler::run_jobs() {
  MutexLock lock(mutex_);
  --starting_;
  while (std::optional<QueuedJob> next = take_next()) {
    start_jobs();
    lock.unlock();
    std::exchange(next->job, nullptr)();
    lock.lock();
    running_weight_ -= next->weight;
  }
}

}  // namespace feedline
