#include "read/disk_write_queue.h"

#include "os/machine.h"

namespace feedline {
namespace {

/// The disk is judged each time that the queue has been behind for this long. A reader waits no longer for
/// it.
constexpr Duration kVerdictInterval = 150ms;

/// Unless the disk is the limit, some writer is running or waiting for a processor nearly all the time.
constexpr double kMinRunnableShare = 0.75;

constexpr Duration kSlowDiskMemory = 10s;

}  // namespace

Result<bool> DiskWriteQueue::admit(std::uint64_t bytes, IfSlow if_slow, const Cancel& cancel) {
  MutexLock lock(mutex_);
  const auto has_room = [&] { return bytes_ == 0 || bytes_ + bytes <= max_bytes_; };
  const auto is_decided = [&] FL_REQUIRES(mutex_) {
    judge_disk();
    return has_room() || (is_slow_ && if_slow == IfSlow::bypass);
  };
  if (!wait_for(room_freed_, lock, cancel, is_decided)) {
    return cancelled();
  }
  if (!has_room()) {
    return false;
  }
  bytes_ += bytes;
  if (has_room()) {
    room_freed_.notify_one();
  }
  return true;
}

void DiskWriteQueue::push(std::uint64_t bytes, Write write) {
  MutexLock lock(mutex_);
  writes_.push_back({bytes, std::move(write)});
  ++pushed_count_;
  // A writer that hasn't started yet takes all that is queued by then.
  if (writers_ == max_writers_ || writers_ > running_.size()) {
    return;
  }
  ++writers_;
  lock.unlock();
  // On the download's own loop, a writer that needs the processor slows the download, so no backlog builds
  // up.
  if (!fibers_.spawn_on_this_loop([this] { run_writes(); })) {
    run_writes();
  }
}

bool DiskWriteQueue::was_slow() const {
  const Instant slow_at = slow_at_;
  return slow_at != Instant() && clock_.now() - slow_at < kSlowDiskMemory;
}

bool DiskWriteQueue::drain(const Cancel& cancel) {
  MutexLock lock(mutex_);
  return wait_for(written_, lock, cancel, [&, end = pushed_count_] FL_REQUIRES(mutex_) {
    return (running_.empty() ? pushed_count_ - writes_.size() : running_.front()) >= end;
  });
}

void DiskWriteQueue::run_writes() {
  MutexLock lock(mutex_);
  while (!writes_.empty()) {
    const std::uint64_t number = running_.emplace_back(pushed_count_ - writes_.size());
    QueuedWrite next = std::move(writes_.front());
    writes_.pop_front();
    const bool is_measured = is_behind();
    lock.unlock();

    const Duration before = is_measured ? runnable_time_of_this_thread() : 0s;
    std::exchange(next.write, nullptr)();
    const Duration runnable = is_measured ? runnable_time_of_this_thread() - before : 0s;

    lock.lock();
    std::erase(running_, number);
    bytes_ -= next.bytes;
    runnable_time_ += std::max(runnable, Duration());
    judge_disk();
    room_freed_.notify_one();
    written_.notify_all();
  }
  --writers_;
}

void DiskWriteQueue::judge_disk() {
  if (!is_behind()) {
    behind_since_.reset();
    is_slow_ = is_slow_ && was_slow();
    return;
  }
  const Instant now = clock_.now();
  if (behind_since_ && now - *behind_since_ < kVerdictInterval) {
    return;
  }
  if (behind_since_) {
    is_slow_ = runnable_time_ < kMinRunnableShare * (now - *behind_since_);
    if (is_slow_) {
      slow_at_ = now;
      room_freed_.notify_all();
    }
  }
  behind_since_ = now;
  runnable_time_ = 0s;
}

}  // namespace feedline
