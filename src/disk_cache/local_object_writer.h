#pragma once

#include "disk_cache/disk_cache.h"

namespace feedline {

/// Writes an object that this machine makes, such as a decoded table, into the disk cache. The object's size
/// is known only in `finish`, and it can't be found before that. Writing may evict anything that is not
/// pinned. Not thread-safe.
class LocalObjectWriter {
 public:
  explicit LocalObjectWriter(DiskCache& disk_cache) : disk_cache_(disk_cache) {}
  LocalObjectWriter(LocalObjectWriter&&) = delete;
  ~LocalObjectWriter();

  /// These fail as `no_space` if the cache or its disk is full.
  Result<> append(std::string_view bytes);
  Result<Object> finish(const std::string& origin, const std::string& key, WallTime pinned_until);

  [[nodiscard]] std::uint64_t size() const { return (chunks_.size() * kChunkBytes) + chunk_.size(); }

 private:
  Result<DiskSpace::ReservationPtr> reserve(WallTime pinned_until);
  Result<> write_chunk();

  DiskCache& disk_cache_;
  FileId file_ = 0;
  std::string chunk_;
  std::vector<CacheIndex::NewChunk> chunks_;
};

}  // namespace feedline
