#pragma once

#include <map>
#include <string>

#include "base/buffer.h"
#include "base/lru.h"
#include "base/memory_budget.h"
#include "base/mutex.h"

namespace feedline {

/// Holds in memory the chunks that the disk cache had no room or no time for, until their reader is done with
/// them. Thread-safe.
///
/// Half of the memory is an LRU cache of chunks that a reader has begun. The other half is reserved chunk by
/// chunk for prefetches, so that a prefetched chunk is not evicted before its reader arrives.
class OverflowCache {
 public:
  explicit OverflowCache(std::uint64_t bytes, const Clock& clock = real_clock())
      : clock_(clock), unread_limit_(bytes / 2), budget_(unread_limit_), read_(bytes / 2) {}

  [[nodiscard]] std::uint64_t unread_limit() const { return unread_limit_; }

  /// Reserves memory for a chunk that is to be prefetched. Null if there is not enough.
  MemoryBudget::Allocation reserve(std::uint64_t bytes);

  /// `memory` is null if a reader is waiting for the chunk.
  void put(const std::string& key, const SharedBuffer& bytes, MemoryBudget::Allocation memory);

  /// Lets `take` find the chunk for as long as the caller holds `bytes`, however many other chunks are put.
  void put_weak(const std::string& key, const SharedBuffer& bytes);

  /// `take` is for the chunk's reader: it marks the chunk as read, which frees its reservation. It returns
  /// null if the chunk isn't here. `contains` leaves the reservation alone.
  SharedBuffer take(const std::string& key);
  bool contains(const std::string& key);

  void erase_prefix(std::string_view prefix);

 private:
  struct UnreadChunk {
    SharedBuffer bytes;
    MemoryBudget::Allocation memory;
    Instant arrived;
  };

  const Clock& clock_;
  const std::uint64_t unread_limit_;
  MemoryBudget budget_;
  Mutex mutex_;
  std::map<std::string, UnreadChunk> unread_ FL_GUARDED_BY(mutex_);
  Lru<SharedBuffer> read_ FL_GUARDED_BY(mutex_);
  std::map<std::string, SharedBuffer::weak_type> weak_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
