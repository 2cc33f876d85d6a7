#include "cache/scheduler.h"

#include <utility>

namespace feedline {
namespace {

/// Two full windows: enough that no thread runs dry, and little to undo when a guess is called off.
constexpr unsigned kMaxQueuedWeight = 512;

constexpr unsigned kReaderHeadroom = 64;
constexpr Duration kIdleLimit = 5s;

}  // namespace

bool Scheduler::try_submit(Priority priority, unsigned weight, Job job) {
  const MutexLock lock(mutex_);
  Queue& queue = queues_[std::to_underlying(priority)];
  return queue.weight < kMaxQueuedWeight && push(queue, weight, std::move(job));
}

bool Scheduler::submit(Priority priority, unsigned weight, Job job, const Cancel& cancel) {
  MutexLock lock(mutex_);
  Queue& queue = queues_[std::to_underlying(priority)];
  return wait_for(drained_, lock, cancel, [&] { return queue.weight < kMaxQueuedWeight; }) &&
         push(queue, weight, std::move(job));
}

void Scheduler::stop() {
  {
    const MutexLock lock(mutex_);
    stopped_ = true;
  }
  startable_.notify_all();
  threads_.join();
}

bool Scheduler::push(Queue& queue, unsigned weight, Job job) {
  if (stopped_) {
    return false;
  }
  queue.jobs.push_back({weight, std::move(job)});
  queue.weight += weight;
  call_thread();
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

void Scheduler::call_thread() {
  if (calling_ || next_queue() == nullptr) {
    return;
  }
  if (idle_ > 0) {
    calling_ = true;
    startable_.notify_one();
  } else if (!stopped_) {
    calling_ = threads_.spawn([this] { work(); });
  }
}

void Scheduler::work() {
  MutexLock lock(mutex_);
  calling_ = false;
  for (bool rested = false;;) {
    Queue* queue = next_queue();
    if (queue == nullptr) {
      if (stopped_ || rested) {
        return;
      }
      ++idle_;
      rested = startable_.wait_for(lock, kIdleLimit) == std::cv_status::timeout;
      --idle_;
      calling_ = false;
      continue;
    }
    Waiting next = std::move(queue->jobs.front());
    queue->jobs.pop_front();
    queue->weight -= next.weight;
    running_weight_ += next.weight;
    // Waking a producer once per half queue, not once per job, saves thousands of switches a second.
    if (queue->weight <= kMaxQueuedWeight / 2) {
      drained_.notify_all();
    }
    call_thread();
    lock.unlock();
    std::exchange(next.job, nullptr)();
    lock.lock();
    running_weight_ -= next.weight;
    rested = false;
  }
}

}  // namespace feedline
