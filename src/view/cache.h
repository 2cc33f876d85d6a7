#pragma once

#include <memory>
#include <string>

#include "core/limits.h"
#include "core/rate_limiter.h"
#include "metadata/listing_cache.h"
#include "prefetch/access_hints.h"
#include "prefetch/replay/recording_store.h"
#include "read/fetcher.h"
#include "sources/factory/shared_source_state.h"
#include "view/hash_checker.h"

namespace feedline {

class ClusterPlugin;

/// What all of a machine's mounts and preloads share. Thread-safe, and must outlive its views.
class Cache {
 public:
  struct Options {
    std::string folder;          ///< The main folder, which has all that is not a cached object.
    std::uint64_t capacity = 0;  ///< 0 for half of the free disks, with what the cache holds counted as free.
    std::uint64_t memory = 0;    ///< 0 for a share of the machine's.
    std::uint64_t max_bandwidth = 0;  ///< In bytes a second, or 0 for no limit.
    DiskIo* disk = &system_disk_io();
    const Clock* clock = &real_clock();
    std::vector<std::string> other_folders;  ///< They hold only cached objects.
    double keep_free = 0;                    ///< The share of each disk that stays free.
    TenantQuotas tenant_quotas;
  };

  /// The containers' own files lie in this subfolder. They are not part of the cache.
  static constexpr std::string_view kSnapshotsFolder = "snapshots";

  /// Fails as `unavailable` while another process has one of the folders.
  static Result<std::unique_ptr<Cache>> open(const Options& options);

  /// Evicts an object or a folder, pinned or not, and returns the number of bytes evicted.
  std::uint64_t evict(const std::string& origin, const std::string& path);

  /// How many more bytes may be pinned.
  std::uint64_t room_for_pins();

  /// Expires the listings of an object or a folder, so that the next lookup asks the source.
  void refresh(const std::string& origin, const std::string& path);

  /// Frees what readers no longer need. Call it about once a second.
  void trim();

  /// Writes the listings and the disk cache's index to disk. Otherwise that happens within a moment.
  void flush();

  /// Null unless the daemon is a member of a cluster. It is set before the first view is made.
  [[nodiscard]] ClusterPlugin* cluster() const { return cluster_; }
  void set_cluster(ClusterPlugin* cluster) { cluster_ = cluster; }

  [[nodiscard]] const Limits& limits() const { return limits_; }
  Bandwidth& bandwidth() { return bandwidth_; }
  [[nodiscard]] DiskIo& disk_io() const { return disk_io_; }
  [[nodiscard]] const Clock& clock() const { return clock_; }
  DiskCache& disk_cache() { return *disk_cache_; }
  ListingCache& listings() { return *listings_; }
  replay::RecordingStore& recordings() { return *recordings_; }
  HashChecker& hashes() { return *hashes_; }
  CacheCounters& counters() { return counters_; }
  MeterSet& meters() { return meters_; }
  AccessHints& access_hints() { return access_hints_; }
  SharedSourceState& source_state() { return source_state_; }
  FetchResources& fetch_resources() { return *fetch_resources_; }
  [[nodiscard]] const std::string& folder() const { return folder_; }

 private:
  explicit Cache(const Options& options);

  const std::string folder_;
  const double keep_free_;
  DiskIo& disk_io_;
  const Clock& clock_;
  const Limits limits_;
  Bandwidth bandwidth_;
  CacheCounters counters_;
  MeterSet meters_;
  std::unique_ptr<ListingCache> listings_;
  std::unique_ptr<replay::RecordingStore> recordings_;
  std::atomic<bool> has_listings_ =
      false;  // The disk cache asks for the size of those two before they are open.
  std::unique_ptr<DiskCache> disk_cache_;
  std::unique_ptr<FetchResources> fetch_resources_;
  std::unique_ptr<HashChecker> hashes_;
  AccessHints access_hints_;
  SharedSourceState source_state_;
  ClusterPlugin* cluster_ = nullptr;
};

}  // namespace feedline
