#pragma once

#include "disk_cache/cache_shard.h"
#include "disk_cache/disk_label.h"

namespace feedline {

/// One folder of the disk cache, with its lock and its shards. Thread-safe.
class CacheDisk {
 public:
  struct Options {
    std::string folder;
    std::uint32_t number = 0;  ///< Among the disks.
    std::size_t disk_count = 1;
    std::uint64_t free_bytes = 0;  ///< The folder's share of what its file system has free.
    std::uint64_t capacity = 0;    ///< Of the whole cache, or 0 for the default.
    std::size_t max_open_files = 0;
  };

  /// Fails as `exists` if another process has the folder.
  static Result<std::unique_ptr<CacheDisk>> open(const CacheShard::Shared& shared, const Options& options);

  /// The label as it was found, with the present shard counts. A new label has the ID 0.
  [[nodiscard]] const DiskLabel& found_label() const { return label_; }

  /// Adds the shards that may have an object with this hash. The first is where a new record goes.
  void add_shards_for(std::uint64_t hash, std::vector<CacheShard*>& shards) const;
  [[nodiscard]] std::span<const std::unique_ptr<CacheShard>> shards() const { return shards_; }

  /// Does some of the shards' background work: all of it for a small shard, and none for another if
  /// `only_small`. Calls must not overlap.
  void maintain(bool only_small);

  /// Fails unless the folder is still the one that was opened.
  [[nodiscard]] Result<> check_presence() const;

  /// Writes a small file, and waits until it is on the disk.
  [[nodiscard]] Result<> probe() const;

  /// Whether a shard has met damage or an error since the last call.
  bool take_fault() { return has_fault_.exchange(false); }

  [[nodiscard]] std::uint64_t disk_bytes() const;

 private:
  CacheDisk(std::string folder, DiskIo& disk_io) : folder_(std::move(folder)), disk_io_(disk_io) {}

  Result<> open_shards(const CacheShard::Shared& shared, const Options& options);

  const std::string folder_;
  DiskIo& disk_io_;
  Fd lock_;
  DiskLabel label_;
  std::atomic<bool> has_fault_ = false;
  std::vector<std::unique_ptr<CacheShard>> shards_;
};

}  // namespace feedline
