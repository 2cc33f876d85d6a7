#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "os/fd.h"

namespace feedline {

/// Keeps recently used files open, by a random ID other than 0. It is set-associative, with a lock for each
/// set, and makes no system call under a lock. Thread-safe.
class OpenFileCache {
 public:
  using SharedFd = std::shared_ptr<const Fd>;

  explicit OpenFileCache(std::size_t files) : sets_(std::max<std::size_t>(files / kWays, 1)) {}

  /// Calls `open`, which returns a Result<Fd>, unless the file is open.
  Result<SharedFd> find_or_open(std::uint64_t id, const auto& open) {
    Set& set = set_of(id);
    SharedFd closed;  // Destroyed after the lock.
    MutexLock lock(set.mutex);
    if (auto* entry = std::ranges::find(set.entries, id, &Entry::id); entry != set.entries.end()) {
      std::rotate(set.entries.begin(), entry, entry + 1);
      return set.entries.front().file;
    }
    const std::uint64_t erasures = set.erasures;
    lock.unlock();
    SharedFd file = std::make_shared<const Fd>(FL_TRY(open()));
    lock.lock();
    // A file that was removed meanwhile must not stay open, or its disk space would not be freed.
    if (erasures == set.erasures && !std::ranges::contains(set.entries, id, &Entry::id)) {
      closed = std::exchange(set.entries.back(), {.id = id, .file = file}).file;
      std::rotate(set.entries.begin(), set.entries.end() - 1, set.entries.end());
    }
    return file;
  }

  /// Call this after the file has been unlinked.
  void erase(std::uint64_t id) {
    Set& set = set_of(id);
    SharedFd closed;  // Destroyed after the lock.
    const MutexLock lock(set.mutex);
    ++set.erasures;
    if (auto* entry = std::ranges::find(set.entries, id, &Entry::id); entry != set.entries.end()) {
      closed = std::exchange(*entry, {}).file;
      std::rotate(entry, entry + 1, set.entries.end());
    }
  }

 private:
  static constexpr std::size_t kWays = 8;

  struct Entry {
    std::uint64_t id = 0;
    SharedFd file;
  };

  struct Set {
    Mutex mutex;
    std::array<Entry, kWays> entries FL_GUARDED_BY(mutex);  // The most recently used first.
    std::uint64_t erasures FL_GUARDED_BY(mutex) = 0;
  };

  /// The lowest byte of a data file's ID is not random.
  Set& set_of(std::uint64_t id) { return sets_[(id >> 8U) % sets_.size()]; }

  std::vector<Set> sets_;
};

}  // namespace feedline
