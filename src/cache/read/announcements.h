#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <span>
#include <vector>

#include "base/cancel.h"
#include "base/mutex.h"
#include "cache/object.h"

namespace feedline {

/// The order in which someone is going to read objects, and how far they have got. Thread-safe.
///
/// Reads that the kernel answers are never seen, and another job may read the same objects in another order.
/// So the position is the lowest of the last few places that were read.
class Announcement {
 public:
  /// The keys are `root` followed by each path.
  Announcement(std::string origin, const std::string& root, std::span<const std::string> paths);

  /// Returns whether the object is in the order. Only a read of its start takes a place.
  bool note_read(const Object& object, bool is_start);

  /// Whether the reader has read this place, or has gone past it.
  bool is_behind(std::size_t place);

  /// Returns false if cancelled first, or if nothing has been read for `limit`.
  bool wait_until_behind(std::size_t place, Duration limit, const Cancel& cancel);

 private:
  static constexpr std::size_t kRecentReads = 16;

  const std::string origin_;
  std::vector<std::pair<std::uint64_t, std::size_t>> places_;  // By a hash of the key.

  Mutex mutex_;  // Guards all of the below.
  std::condition_variable moved_;
  std::vector<bool> read_;
  std::array<std::size_t, kRecentReads> recent_{};
  std::size_t reads_ = 0;
  std::size_t position_ = 0;
  std::size_t awaited_ = 0;
  Instant last_read_ = SteadyClock::now();
};

/// Those of a machine, whichever mount or endpoint their reads come through. Thread-safe.
class Announcements {
 public:
  /// It counts while someone else holds it.
  void add(const std::shared_ptr<Announcement>& announcement);

  /// Returns whether the object is in any of them.
  bool note_read(const Object& object, bool is_start);

  std::size_t count();

 private:
  std::atomic<bool> has_any_ = false;
  Mutex mutex_;
  std::vector<std::weak_ptr<Announcement>> all_;  // Guarded by mutex_.
};

}  // namespace feedline
