#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <span>
#include <vector>

#include "base/cancel.h"
#include "base/mutex.h"
#include "core/object.h"

namespace feedline {

/// The order in which someone is going to read objects, and how far they have got. Thread-safe.
///
/// Reads that the kernel answers are never seen, and another job may read the same objects in another order.
/// So the position is the lowest of the last few places that were read.
class AccessHint {
 public:
  /// The keys are `root` followed by each path.
  AccessHint(std::string origin, const std::string& root, std::span<const std::string> paths);

  /// Returns whether the object is in the order. Only a read of its start takes a place.
  bool record_read(const Object& object, bool is_start);

  /// Whether the reader has read this place, or has gone past it.
  bool is_passed(std::size_t position);

  /// Returns false if cancelled first, or if nothing has been read for `limit`.
  bool wait_until_passed(std::size_t position, Duration idle_timeout, const Cancel& cancel);

 private:
  static constexpr std::size_t kRecentReads = 16;

  const std::string origin_;
  std::vector<std::pair<std::uint64_t, std::size_t>> positions_;  // By a hash of the key.

  Mutex mutex_;  // Guards all of the below.
  std::condition_variable reader_moved_;
  std::vector<bool> was_read_;
  std::array<std::size_t, kRecentReads> recent_positions_{};
  std::size_t reads_ = 0;
  std::size_t reader_position_ = 0;
  std::size_t awaited_position_ = 0;
  Instant last_read_ = SteadyClock::now();
};

/// Those of a machine, whichever mount or endpoint their reads come through. Thread-safe.
class AccessHints {
 public:
  /// It counts while someone else holds it.
  void add(const std::shared_ptr<AccessHint>& hint);

  /// Returns whether the object is in any of them.
  bool record_read(const Object& object, bool is_start);

  std::size_t count();

 private:
  std::atomic<bool> has_any_ = false;
  Mutex mutex_;
  std::vector<std::weak_ptr<AccessHint>> hints_;  // Guarded by mutex_.
};

}  // namespace feedline
