#pragma once

#include <map>
#include <string>

#include "base/lru.h"
#include "base/memory_budget.h"
#include "base/mutex.h"
#include "read/in_flight_chunks.h"

namespace feedline {

/// Chunks that the store had no room for, held in memory while their reader works through them. Thread-safe.
///
/// One that was read ahead has memory set aside, so that it is not pushed out before its reader arrives.
class OverflowCache {
 public:
  explicit OverflowCache(std::uint64_t bytes)
      : unread_limit_(bytes / 2), budget_(unread_limit_), read_(bytes / 2) {}

  [[nodiscard]] std::uint64_t unread_limit() const { return unread_limit_; }

  /// Memory for a chunk that is to be read ahead, or null.
  MemoryBudget::Allocation reserve(std::uint64_t bytes);

  /// `memory` is null if a reader is waiting for the chunk.
  void put(const std::string& key, const ChunkBytes& bytes, MemoryBudget::Allocation memory);

  /// Lets `take` find the chunk for as long as the caller holds `bytes`, however many others pass.
  void put_weak(const std::string& key, const ChunkBytes& bytes);

  /// Null if it isn't here. `take` is for the chunk's reader, and `holds` for anyone.
  ChunkBytes take(const std::string& key);
  bool contains(const std::string& key);

  void erase_prefix(std::string_view prefix);

 private:
  struct UnreadChunk {
    ChunkBytes bytes;
    MemoryBudget::Allocation memory;
    Instant arrived;
  };

  const std::uint64_t unread_limit_;
  MemoryBudget budget_;
  Mutex mutex_;
  std::map<std::string, UnreadChunk> unread_;          // Guarded by mutex_.
  Lru<ChunkBytes> read_;                               // Guarded by mutex_.
  std::map<std::string, ChunkBytes::weak_type> weak_;  // Guarded by mutex_.
};

}  // namespace feedline
