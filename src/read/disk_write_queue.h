// Fetched chunks reach their readers first, and their disk afterwards, through a queue for each disk.
//
// When the disk falls behind, the page cache takes the backlog, since the kernel has far more memory for that
// than we do. If the queue stays behind even so, the writers' time shows why:
//
// - They sleep, so the kernel makes them wait for the disk. A reader must not wait, so its chunks bypass
//   the disk.
// - They run, or wait for a processor. Filling pages is then the limit, as in a virtual machine whose host
//   has to supply each page. So direct I/O is used instead, for as long as it is nearly as fast.
#pragma once

#include <deque>

#include "base/cancel.h"
#include "base/result.h"

namespace feedline {

/// Thread-safe.
class DiskWriteQueue {
 public:
  using Write = std::move_only_function<void()>;

  enum class IfSlow : std::uint8_t { wait, bypass };

  DiskWriteQueue(std::uint64_t max_bytes, unsigned max_writers, const Clock& clock = real_clock())
      : max_bytes_(max_bytes), max_writers_(max_writers), clock_(clock) {}

  /// Waits for room, and returns false if the disk is to be bypassed. After true, the caller must call
  /// `push`.
  Result<bool> admit(std::uint64_t bytes, IfSlow if_slow, const Cancel& cancel);
  void push(std::uint64_t bytes, Write write);

  /// Whether a write that starts now should leave its bytes to the page cache.
  [[nodiscard]] bool needs_page_cache() const { return is_behind() && !prefers_direct_io_; }

  /// Whether the disk has been slower than the network in the last few seconds.
  [[nodiscard]] bool was_slow() const;

  /// Whether `bytes` more would leave the queue at most half full.
  [[nodiscard]] bool has_ample_room(std::uint64_t bytes) const { return 2 * (bytes_ + bytes) <= max_bytes_; }

  /// Waits for the writes that have been pushed so far, and returns false if cancelled first.
  bool drain(const Cancel& cancel);

 private:
  struct QueuedWrite {
    std::uint64_t bytes;
    Write write;
  };

  [[nodiscard]] bool is_behind() const { return 2 * bytes_ > max_bytes_; }
  void run_writes();
  void judge_disk() FL_REQUIRES(mutex_);
  void judge_interval(Instant now, Duration length) FL_REQUIRES(mutex_);

  const std::uint64_t max_bytes_;
  const unsigned max_writers_;
  const Clock& clock_;
  std::atomic<std::uint64_t> bytes_ = 0;  // Admitted, and not yet written. Changed under mutex_.
  std::atomic<Instant> slow_at_;          // When the disk was last found slow.
  std::atomic<bool> prefers_direct_io_ = false;

  Mutex mutex_;
  ConditionVariable room_freed_;
  ConditionVariable written_;
  std::deque<QueuedWrite> writes_ FL_GUARDED_BY(mutex_);
  std::uint64_t pushed_count_ FL_GUARDED_BY(mutex_) = 0;
  std::vector<std::uint64_t> running_ FL_GUARDED_BY(mutex_);  // The numbers of the writes in progress.
  unsigned writers_ FL_GUARDED_BY(mutex_) = 0;
  bool is_slow_ FL_GUARDED_BY(mutex_) = false;
  std::optional<Instant> behind_since_ FL_GUARDED_BY(mutex_);  // Or since the last verdict.
  Duration runnable_time_ FL_GUARDED_BY(mutex_) = 0s;          // Of all writers, since behind_since_.
  std::uint64_t written_bytes_ FL_GUARDED_BY(mutex_) = 0;      // Also since behind_since_.
  double page_cache_rate_ FL_GUARDED_BY(mutex_) = 0;  // In bytes a second, when it was last the limit.
  Instant next_direct_io_trial_ FL_GUARDED_BY(mutex_);
  FiberGroup fibers_;
};

}  // namespace feedline
