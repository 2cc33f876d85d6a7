#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "base/cancel.h"
#include "base/mutex.h"
#include "core/object.h"

namespace feedline {

/// The order in which a reader has said that it will read objects, and how far the reader has got. A position
/// is an index into that order. Thread-safe.
///
/// Reads that the kernel serves by itself are never seen, and another job may read the same objects in
/// another order. So the reader's position is the lowest of the last few positions that were read.
class AccessHint {
 public:
  /// The keys are `root` followed by each path.
  AccessHint(std::string origin, const std::string& root, std::span<const std::string> paths,
             const Clock& clock = real_clock());

  /// Returns whether the object is in the hint. Only a read of the object's start marks a position as read.
  bool record_read(const Object& object, bool is_start);

  /// Whether the reader has read this position, or has skipped it.
  bool is_passed(std::size_t position);

  /// Returns false if cancelled first, or if nothing has been read for `idle_timeout`.
  bool wait_until_passed(std::size_t position, Duration idle_timeout, const Cancel& cancel);

 private:
  static constexpr std::size_t kRecentReads = 16;

  [[nodiscard]] bool is_passed_locked(std::size_t position) const FL_REQUIRES(mutex_) {
    return was_read_[position] || position < reader_position_;
  }

  const Clock& clock_;
  const std::string origin_;
  std::vector<std::pair<std::uint64_t, std::size_t>> positions_;  // Sorted by the hash of the key.

  Mutex mutex_;
  ConditionVariable reader_moved_;
  std::vector<bool> was_read_ FL_GUARDED_BY(mutex_);
  std::array<std::size_t, kRecentReads> recent_positions_ FL_GUARDED_BY(mutex_){};
  std::size_t reads_ FL_GUARDED_BY(mutex_) = 0;
  std::size_t reader_position_ FL_GUARDED_BY(mutex_) = 0;
  std::size_t awaited_position_ FL_GUARDED_BY(mutex_) = 0;
  Instant last_read_ FL_GUARDED_BY(mutex_) = clock_.now();
};

/// All access hints of a machine. A read advances them whichever mount or endpoint it comes through.
/// Thread-safe.
class AccessHints {
 public:
  /// The hint stays in the set until its last owner drops it.
  void add(const std::shared_ptr<AccessHint>& hint);

  /// Returns whether the object is in any of the hints.
  bool record_read(const Object& object, bool is_start);

  std::size_t count();

 private:
  std::atomic<bool> has_any_ = false;
  Mutex mutex_;
  std::vector<std::weak_ptr<AccessHint>> hints_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
