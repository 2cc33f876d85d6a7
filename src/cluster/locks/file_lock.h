// The rules of file locks, with no I/O.
#pragma once

#include <cstdint>
#include <vector>

namespace feedline::cluster {

/// One lock, or one range of a lock. The struct's raw bytes are stored in etcd and on disk, so its layout
/// must not change.
struct FileLock {
  /// Locks of different types never conflict, as on a local disk. A `name` lock is held while an exclusive
  /// create, such as O_EXCL or `mkdir`, makes that name.
  enum class LockType : std::uint32_t { flock, range, name };
  enum class Mode : std::uint32_t { none, shared, exclusive };

  std::int64_t mount = 0;
  std::uint64_t inode = 0;
  std::uint64_t owner = 0;   ///< The kernel's lock owner in that mount.
  std::uint64_t handle = 0;  ///< The file handle through which it was taken.
  std::int64_t first = 0;
  std::int64_t last = INT64_MAX;
  std::int64_t lease = 0;  ///< The etcd lease that it was granted under. It is lost with that lease.
  LockType kind = LockType::flock;
  Mode mode = Mode::none;
  std::int32_t process = 0;
  std::int32_t session = 0;

  [[nodiscard]] bool has_same_owner(const FileLock& other) const {
    return mount == other.mount && inode == other.inode && owner == other.owner && kind == other.kind;
  }

  /// Only meaningful for locks of different owners.
  [[nodiscard]] bool conflicts_with(const FileLock& other) const {
    return kind == other.kind && first <= other.last && other.first <= last &&
           (mode == Mode::exclusive || other.mode == Mode::exclusive);
  }

  bool operator==(const FileLock&) const = default;
};

/// Sets the mode of one owner's range, or unlocks the range. That owner's locks on either side of the range
/// stay.
void apply_lock_change(std::vector<FileLock>& locks, const FileLock& change);

}  // namespace feedline::cluster
