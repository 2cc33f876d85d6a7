#pragma once

#include <array>
#include <atomic>
#include <list>
#include <map>

#include "base/mutex.h"
#include "metadata/listing.h"

namespace feedline {

/// The listings that are in memory, by key. Past its limit it drops the least recently used, though never the
/// last one. Thread-safe.
///
/// Keys are spread over shards with a lock each, by a number that the caller chooses. The limit is for all
/// shards together, because one listing that has no room on the disk may need most of it.
class RecentListings {
 public:
  static constexpr std::size_t kShards = 64;

  explicit RecentListings(std::uint64_t memory_bytes);

  TimedListing find(std::size_t shard, std::string_view key);
  void put(std::size_t shard, const std::string& key, const TimedListing& listed);

  /// Erases the listings whose keys start with `key_prefix`, and for which `should_erase` is true.
  void erase_if(std::size_t shard, std::string_view key_prefix,
                const std::function<bool(std::string_view key, const TimedListing&)>& should_erase);
  void erase(std::size_t shard, std::string_view key);

  /// Sets the time to zero for the keys that start with `key_prefix`.
  void expire(std::size_t shard, std::string_view key_prefix);

 private:
  struct Item {
    std::string key;
    TimedListing listed;
    std::uint64_t cost;
    std::uint64_t used_at;  // Twice the value of puts_, and one more for a use after that put.
  };
  using Items = std::list<Item>;
  using Index = std::map<std::string_view, Items::iterator>;

  static constexpr std::uint64_t kNeverUsed = UINT64_MAX;

  struct alignas(64) Shard {
    Mutex mutex;
    Items items FL_GUARDED_BY(mutex);  // The most recently used is first.
    Index index FL_GUARDED_BY(mutex);
    std::atomic<std::uint64_t> oldest_use = kNeverUsed;
  };

  /// Moves the item to `removed`, so that its file is closed after the lock is released.
  void remove(Shard& shard, Index::iterator position, Items& removed) FL_REQUIRES(shard.mutex);
  static void update_oldest_use(Shard& shard) FL_REQUIRES(shard.mutex);
  void evict_past_limit();

  const std::uint64_t limit_;
  const std::uint64_t min_cost_of_file_;
  std::atomic<std::uint64_t> cost_ = 0;
  std::atomic<std::uint64_t> count_ = 0;
  std::atomic<std::uint64_t> puts_ = 0;
  std::array<Shard, kShards> shards_;
};

}  // namespace feedline
