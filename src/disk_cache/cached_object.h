// What DiskCache and its shards say about a cached object.
#pragma once

#include "disk_cache/cache_record.h"

namespace feedline {

enum class CacheReadResult : std::uint8_t {
  hit,
  miss,
  unauthorized,  ///< The object is cached, but the source has not yet let this principal read it.
};

/// Where a chunk lies on disk. Whoever reads the bytes from there has to verify them.
struct CachedChunkLocation {
  DataFolder::SharedFd file;
  std::uint64_t position = 0;
  Checksums checksums;
  std::vector<PrincipalId> principals;
};

/// An object of which the cluster holds several replicas.
struct ReplicatedCacheObject {
  Object object;
  std::string principal;
  unsigned replicas = 1;
  WallTime pinned_until;
};

/// An object with the key of its record, which is worked out once for each call of DiskCache.
struct KeyedObject {
  explicit KeyedObject(const Object& keyed) : object(keyed), key(record_key(keyed)) {}

  const Object& object;
  const std::string key;
};

}  // namespace feedline
