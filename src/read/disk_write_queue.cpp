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

/// Direct I/O leaves the processors to the download and the reader, so it is worth a somewhat lower rate.
constexpr double kMinDirectIoShare = 0.6;

/// Direct I/O that has proved too slow isn't tried again for this long, since each trial slows the readers.
constexpr Duration kDirectIoTrialPause = 1s;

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
    written_bytes_ += next.bytes;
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
    judge_interval(now, now - *behind_since_);
  }
  behind_since_ = now;
  runnable_time_ = 0s;
  written_bytes_ = 0;
}

void DiskWriteQueue::judge_interval(Instant now, Duration length) {
  const double rate = static_cast<double>(written_bytes_) / to_seconds(length);
  if (prefers_direct_io_) {
    prefers_direct_io_ = rate >= kMinDirectIoShare * page_cache_rate_;
    next_direct_io_trial_ = now + kDirectIoTrialPause;
    return;
  }
  is_slow_ = runnable_time_ < kMinRunnableShare * length;
  if (is_slow_) {
    slow_at_ = now;
    room_freed_.notify_all();
  } else if (now >= next_direct_io_trial_ && !was_slow()) {
    page_cache_rate_ = rate;
    prefers_direct_io_ = true;
  }
}

}  // namespace feedline
