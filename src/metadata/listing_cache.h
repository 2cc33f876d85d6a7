#pragma once

#include <deque>
#include <memory>
#include <string>

#include "base/lru.h"
#include "base/mutex.h"
#include "metadata/listing_store.h"
#include "metadata/recent_listings.h"
#include "sources/address/caller.h"

namespace feedline {

/// The listings of all sources: the recent ones in memory, and all on disk. Thread-safe. Folders are spread
/// over shards, and finding a listing that is in memory locks only its folder's.
///
/// A listing is cached under the identity that made it, so credentials see only the names that they may list.
/// The result of a probe for one name is cached as a listing of that name alone, and expires with its folder.
class ListingCache {
 public:
  struct Options {
    std::string path;
    std::uint64_t memory_bytes = 0;
    std::uint64_t disk_bytes = 0;
    DiskIo* disk = &system_disk_io();
    const Clock* clock = &real_clock();
  };

  static Result<std::unique_ptr<ListingCache>> open(const Options& options);

  /// Returns the cached listing, of any age. One from before a `record_write` has expired for every `viewer`
  /// but the writer.
  TimedListing find(const SourceIdentity& identity, std::string_view prefix, const void* viewer = nullptr);

  /// Caches the listing, unless a newer one is in memory. Returns a listing with the same entries, which
  /// takes less memory if it is large.
  std::shared_ptr<const Listing> put(const SourceIdentity& identity, std::string_view prefix,
                                     const TimedListing& listed);

  /// Also erases the folder's probes.
  void erase(const SourceIdentity& identity, std::string_view prefix);

  /// Like `find`, but after a `record_write` the result has expired for the writer too.
  TimedListing find_probe(const SourceIdentity& identity, std::string_view prefix, std::string_view name);
  void put_probe(const SourceIdentity& identity, std::string_view prefix, std::string_view name,
                 const TimedListing& probed);

  /// `writer` has changed the folder. Its own overlay covers the change, so its listings stay valid.
  void record_write(std::string_view origin, std::string_view prefix, const void* writer);

  /// When the folder was last written or expired, as far as that is remembered.
  WallTime last_change(std::string_view origin, std::string_view prefix);

  enum class Scope : std::uint8_t { folder, tree };

  /// Expires the folder's listings for all identities, including listings that are being fetched. They still
  /// serve in an outage.
  void expire(std::string_view origin, std::string_view prefix, Scope scope);

  /// Where a listing that is being made can write its pages.
  ListingFiles& files() { return store_->files(); }

  [[nodiscard]] std::uint64_t memory_limit() const { return memory_limit_; }
  [[nodiscard]] std::uint64_t disk_bytes() const { return store_->disk_bytes(); }
  void flush() { store_->flush(); }

 private:
  /// A call of `expire`. It is remembered so that it also applies to listings that were being fetched.
  struct Expiry {
    std::string key_prefix;
    WallTime time;
  };

  struct LastWrite {
    WallTime time;
    const void* writer;
    WallTime others_time;  // The time of the last write by anyone else.
  };

  static constexpr std::uint64_t kMaxWrittenFoldersInShard = 1024;

  struct alignas(64) Shard {
    /// Held while a listing moves between the disk and memory, so that the two agree.
    Mutex disk_mutex;

    Mutex writes_mutex;
    Lru<LastWrite> writes FL_GUARDED_BY(writes_mutex){kMaxWrittenFoldersInShard};  // By folder.
    std::atomic<bool> has_writes = false;
  };

  explicit ListingCache(const Options& options);

  TimedListing find_key(const std::string& key, const void* viewer);
  TimedListing find_stored(std::size_t shard, const std::string& key);
  std::shared_ptr<const Listing> put_key(const std::string& key, TimedListing listed);
  void erase_probes(const std::string& key, WallTime older_than);
  bool covered_by_expiry(std::string_view key, WallTime time);

  const std::uint64_t memory_limit_;
  const Clock& clock_;
  RecentListings recent_;
  std::array<Shard, RecentListings::kShards> shards_;

  Mutex expiries_mutex_;
  std::deque<Expiry> expiries_ FL_GUARDED_BY(expiries_mutex_);  // The oldest is first.
  WallTime expiries_known_since_
      FL_GUARDED_BY(expiries_mutex_);  // The time of the last one that was dropped.

  std::unique_ptr<ListingStore> store_;
};

}  // namespace feedline
