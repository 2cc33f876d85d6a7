// The disks of a cache: which of them work, and on which an object lies.
//
// A hash of the object's name ranks the disks, each in proportion to its weight (rendezvous hashing). A new
// object goes to the first that takes objects. The order of the folders plays no part, and a disk that leaves
// takes only its own objects with it.
//
// Objects are never moved. When a disk joins, or comes back, some that now rank it first lie on other disks.
// So a lookup goes on down the ranking, to each disk that was in the cache before all the higher ones last
// joined. In a cache whose disks have never changed, that is one lookup. A large object may lie on any disk,
// since a written or renamed file stays where it is.
#pragma once

#include <deque>

#include "disk_cache/cache_disk.h"

namespace feedline {

/// Thread-safe.
class DiskSet {
 public:
  struct Options {
    std::vector<std::string>
        folders;                 ///< The first is the main folder, without which the cache doesn't open.
    std::uint64_t capacity = 0;  ///< 0 for the default.
    std::size_t max_open_files = 0;
  };

  struct DiskReport {
    std::string folder;
    std::uint64_t used_bytes = 0;
    std::string problem;  ///< Why the disk takes no objects. Empty if it does.
  };

  /// Fails as `unavailable` while another process has one of the folders.
  static Result<std::unique_ptr<DiskSet>> open(const CacheShard::Shared& shared, const Options& options);

  /// Starts a thread for each disk, which does its shards' background work and watches its health.
  void start_maintenance();

  /// The shards that may have the object, the one for a new record first. Never empty.
  [[nodiscard]] std::vector<CacheShard*> shards_for(const Object& object) const;

  /// The shard for a new record on this disk, which must have a shard.
  [[nodiscard]] CacheShard& shard_on(std::size_t disk, const Object& object) const;
  [[nodiscard]] CacheShard& shard(ShardId id) const { return *disks_[id.disk].disk->shards()[id.number]; }

  /// Also those of the disks that have failed since the start.
  [[nodiscard]] std::span<CacheShard* const> all_shards() const { return shards_; }

  /// Call this when a disk has refused a write. Returns whether the disk has left its new objects to others.
  bool on_write_error(std::size_t disk, const Error& error);

  [[nodiscard]] std::size_t size() const { return disks_.size(); }

  /// The disks that have not failed. A full one is among them.
  [[nodiscard]] DiskMask working_disks() const;

  /// What the disks had free at the start, with the cached objects counted as free.
  [[nodiscard]] std::uint64_t room() const { return room_; }

  /// The part of all objects that the disk should get, from 0 to 1.
  [[nodiscard]] double share_of(std::size_t disk) const;
  [[nodiscard]] std::uint64_t disk_bytes_on(std::size_t disk) const;
  std::vector<DiskReport> report();
  [[nodiscard]] const std::vector<std::string>& notices() const { return notices_; }

 private:
  enum class State : std::uint8_t {
    active,
    full,  ///< It serves what it has, and takes no new objects.
    failed,
  };

  struct Member {
    std::string folder;
    std::uint64_t free_bytes = 0;
    std::unique_ptr<CacheDisk> disk;  ///< Null if it could not be opened.
    DiskLabel label;  ///< Constant once the set is open. The next field replaces one of its own.
    std::atomic<std::uint64_t> unbroken_epoch = 0;
    std::atomic<State> state = State::failed;
    std::atomic<Instant> next_probe;
    std::atomic<bool> has_problem = false;
    DiskLabel stored_label;  ///< Used only by the disk's own maintenance.
  };

  DiskSet() = default;

  // These are in disk_set_membership.cpp.
  Result<> add_folders(const std::vector<std::string>& folders);
  Result<> open_disks(const CacheShard::Shared& shared, const Options& options);
  void join_disks();
  void report_changes(const std::vector<Member*>& members);
  [[nodiscard]] std::uint64_t next_epoch() const;
  void store_label(Member& member);
  void maintain(std::size_t disk);

  /// Sets the disk's state from the outcome of a probe or a write.
  void set_health(std::size_t disk, const Result<>& health);

  std::deque<Member> disks_;
  std::vector<CacheShard*> shards_;
  std::uint64_t room_ = 0;
  std::vector<std::string> notices_;

  Mutex mutex_;  // Serializes changes of state.
  std::vector<std::string> problems_ FL_GUARDED_BY(mutex_);

  std::deque<PeriodicTask> maintenance_;
};

}  // namespace feedline
