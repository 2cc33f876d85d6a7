#pragma once

#include <deque>
#include <memory>
#include <string>

#include "base/lru.h"
#include "base/mutex.h"
#include "database/database.h"
#include "metadata/listing.h"
#include "sources/address/caller.h"

namespace feedline {

/// A listing, or null, and the time at which it was begun. A time of zero means that it has expired.
struct TimedListing {
  std::shared_ptr<const Listing> listing;
  WallTime time;
};

/// The listings of all sources: the recent ones in memory, and the rest on disk. Thread-safe.
///
/// A listing is cached under the identity that made it, so credentials see only the names that they may list.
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

  /// `writer` has changed the folder. Its own overlay covers the change, so its listings stay valid.
  void record_write(std::string_view origin, std::string_view prefix, const void* writer);

  /// When the folder was last written or expired, as far as that is remembered.
  WallTime last_change(std::string_view origin, std::string_view prefix);

  /// Caches the listing, unless a newer one is in memory.
  void put(const SourceIdentity& identity, std::string_view prefix, const TimedListing& listed);
  void erase(const SourceIdentity& identity, std::string_view prefix);

  enum class Scope : std::uint8_t { folder, tree };

  /// Expires the folder's listings for all identities, including listings that are being fetched. They still
  /// serve in an outage.
  void expire(std::string_view origin, std::string_view prefix, Scope scope);

  [[nodiscard]] std::uint64_t disk_bytes() const { return database_->disk_bytes(); }
  void flush() { database_->flush(); }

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

  ListingCache(const Options& options, std::unique_ptr<Database> database);

  TimedListing find_stored(const std::string& key);
  TimedListing load(const std::string& key) FL_REQUIRES(disk_mutex_);
  bool covered_by_expiry(std::string_view key, WallTime time) const FL_REQUIRES(mutex_);

  void save(const std::string& key, const TimedListing& listed) FL_REQUIRES(disk_mutex_);
  void drop(const std::string& key) FL_REQUIRES(disk_mutex_);
  void drop_oldest() FL_REQUIRES(disk_mutex_);
  void drop_stray_pieces() FL_REQUIRES(disk_mutex_);

  const std::uint64_t disk_limit_;
  const Clock& clock_;
  const std::unique_ptr<Database> database_;

  Mutex disk_mutex_;  // Makes the changes to one listing's rows atomic. Taken before mutex_.

  Mutex mutex_;
  Lru<TimedListing> in_memory_ FL_GUARDED_BY(mutex_);
  Lru<LastWrite> writes_ FL_GUARDED_BY(mutex_);          // By folder.
  std::deque<Expiry> expiries_ FL_GUARDED_BY(mutex_);    // The oldest is first.
  WallTime expiries_known_since_ FL_GUARDED_BY(mutex_);  // The time of the last one that was dropped.
};

}  // namespace feedline
