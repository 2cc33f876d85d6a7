#pragma once

#include "disk_cache/cache_shard.h"
#include "disk_cache/disk_cache.h"

namespace feedline {

/// Writes an object that this machine makes, such as a decoded table, into the disk cache. The object's size
/// is known only in `finish`, and it can't be found before that. Writing may evict anything that is not
/// pinned. Not thread-safe.
class LocalObjectWriter {
 public:
  LocalObjectWriter(DiskCache& disk_cache, std::string origin, std::string key)
      : disk_cache_(disk_cache), object_{.origin = std::move(origin), .key = std::move(key)} {}

  /// These fail as `no_space` if the cache or its disk is full.
  Result<> append(std::string_view bytes);
  Result<Object> finish(WallTime pinned_until);

  [[nodiscard]] std::uint64_t size() const { return (import_.chunks.size() * kChunkBytes) + chunk_.size(); }

 private:
  Result<DiskSpace::ReservationPtr> reserve(WallTime pinned_until);
  Result<> write_chunk();
  Result<> write_to_file();

  DiskCache& disk_cache_;
  Object object_;
  CacheShard* shard_ = nullptr;
  std::optional<CacheShard::LooseFile> file_;
  std::string chunk_;
  CacheShard::Import import_;
};

}  // namespace feedline
