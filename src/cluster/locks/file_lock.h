// The rules of file locks, with no I/O.
#pragma once

#include <cstdint>
#include <vector>

namespace feedline::cluster {

/// One lock, or one range of a lock. Its bytes lie in etcd and on disk.
struct FileLock {
  /// Those of different kinds never meet, as on a local disk. A `name` is held while a call that must not
  /// replace anything creates it.
  enum class LockType : std::uint32_t { flock, range, name };
  enum class Mode : std::uint32_t { none, shared, exclusive };

  std::int64_t mount = 0;
  std::uint64_t inode = 0;
  std::uint64_t owner = 0;   ///< As the kernel names it in that mount.
  std::uint64_t handle = 0;  ///< Through which it was taken.
  std::int64_t first = 0;
  std::int64_t last = INT64_MAX;
  std::int64_t lease = 0;  ///< Under which it was granted. With any other, it is lost.
  LockType kind = LockType::flock;
  Mode mode = Mode::none;
  std::int32_t process = 0;
  std::int32_t session = 0;

  [[nodiscard]] bool has_same_owner(const FileLock& other) const {
    return mount == other.mount && inode == other.inode && owner == other.owner && kind == other.kind;
  }

  /// For holds of different owners.
  [[nodiscard]] bool conflicts_with(const FileLock& other) const {
    return kind == other.kind && first <= other.last && other.first <= last &&
           (mode == Mode::exclusive || other.mode == Mode::exclusive);
  }

  bool operator==(const FileLock&) const = default;
};

/// Gives its owner's range that mode, or none. What the owner has on either side of it stays.
void apply_lock_change(std::vector<FileLock>& locks, const FileLock& change);

}  // namespace feedline::cluster
