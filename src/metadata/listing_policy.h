// Decides whether a lookup lists its folder, or probes the source for its own name. A listing costs a request
// for each thousand entries, again at each TTL, and a probe costs about as much as one such page.
//
// A folder of up to two pages is always listed. In a larger one a few names are probed, and many earn a
// listing. If that listing then serves too few lookups to have been worth its requests, the folder is listed
// again only once its lookups would repay them.
#pragma once

#include <array>

#include "base/lru.h"
#include "base/mutex.h"
#include "metadata/listing.h"

namespace feedline {

/// As a limit on the entries of a listing: the whole folder is listed.
inline constexpr std::uint64_t kAllEntries = UINT64_MAX;

/// For one catalog. Thread-safe, and a call locks only the shard of its folder.
class ListingPolicy {
 public:
  /// A folder with no more entries than this is listed for a single lookup.
  static constexpr std::uint64_t kSmallFolderEntries = 2 * std::uint64_t{kPageSize};

  /// Lookups of this many names within a TTL are the start of an epoch, and no longer a few known names.
  static constexpr std::uint64_t kManyLookups = 16;

  ListingPolicy(Duration ttl, const Clock& clock) : ttl_(ttl), clock_(clock) {}

  /// Counts a lookup that `listed` has served. Returns true once for each listing, when it has served enough
  /// lookups to be renewed before it expires.
  bool record_hit(std::string_view prefix, const TimedListing& listed);

  /// Counts a lookup that found neither a current listing nor a current probe.
  void record_miss(std::string_view prefix);

  /// How many entries a listing for that lookup may reach before it is abandoned, or 0 to probe. `last` is
  /// the folder's expired listing, or null.
  std::uint64_t entry_limit(std::string_view prefix, const Listing* last);

  void record_probe();

  /// A listing was abandoned, because the folder has more than `entries`.
  void record_larger_than(std::string_view prefix, std::uint64_t entries);
  bool is_larger_than(std::string_view prefix, std::uint64_t entries);

 private:
  /// Counts events, and starts again from zero when a TTL has passed.
  struct RecentCount {
    Instant since;
    std::uint64_t count = 0;
  };

  struct FolderUse {
    RecentCount misses;
    WallTime listed_at;
    std::uint64_t hits = 0;  // Those of the listing from `listed_at`.
    std::uint64_t larger_than = 0;
    bool has_unrepaid_listing = false;
  };

  static constexpr std::size_t kShards = 32;
  static constexpr std::uint64_t kMaxFoldersInShard = 4096;

  struct alignas(64) Shard {
    Mutex mutex;
    Lru<FolderUse> folders FL_GUARDED_BY(mutex){kMaxFoldersInShard};

    FolderUse& use_of(std::string_view prefix) FL_REQUIRES(mutex);
  };

  Shard& shard_of(std::string_view prefix);
  void add_one(RecentCount& recent) const;
  bool probes_many_names();

  const Duration ttl_;
  const Clock& clock_;
  std::array<Shard, kShards> shards_;

  Mutex probes_mutex_;
  RecentCount probes_ FL_GUARDED_BY(probes_mutex_);  // In all folders.
};

}  // namespace feedline
