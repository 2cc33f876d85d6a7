// This folder is the disk cache: the bytes of objects on local disks, and the indexes that describe them.
// DiskCache is its interface. It finds an object's CacheShard through the DiskSet, and passes the call on.
// Each shard has its own index, files and lock. The shards share only the capacity, in which the Evictor
// makes room for new bytes, and the EvictionPolicy that chooses its victims.
#pragma once

#include <memory>
#include <span>

#include "base/cancel.h"
#include "base/keyed_callbacks.h"
#include "core/object.h"
#include "disk_cache/announced_objects.h"
#include "disk_cache/cached_object.h"
#include "disk_cache/disk_space.h"
#include "disk_cache/tenant_accounts.h"

namespace feedline {

class CacheShard;
class DiskSet;
class EvictionPolicy;
class Evictor;

/// Thread-safe. One process at a time may use a folder.
class DiskCache {
 public:
  struct Options {
    std::string folder;  ///< The main folder. The files for `adopt_file` lie on its disk.

    /// Of all folders together. 0 for half of what their disks have free, with what the cache holds counted
    /// as free.
    std::uint64_t capacity = 0;
    std::function<std::uint64_t()> other_bytes = [] { return 0; };  ///< Other use of the capacity.
    DiskIo* disk = &system_disk_io();
    std::vector<std::string> other_folders;
    std::uint64_t other_bytes_at_start = 0;  ///< For the default capacity.
    unsigned cores = 1;
    std::size_t max_open_files = 512;
    TenantQuotas tenant_quotas;
  };

  using ReadResult = CacheReadResult;
  using PageCacheUse = feedline::PageCacheUse;
  using ChunkLocation = CachedChunkLocation;
  using ReplicatedObject = ReplicatedCacheObject;

  struct Totals {
    std::uint64_t capacity = 0;
    std::uint64_t used = 0;
    std::uint64_t pinned = 0;
  };

  /// The cached bytes of one eviction unit: the files directly in a folder, whose name ends in a slash, or
  /// one huge file.
  struct UnitUsage {
    std::string name;
    std::uint64_t bytes = 0;
  };

  struct DiskUsage {
    std::string folder;
    std::uint64_t bytes = 0;  ///< Of cached objects and their indexes.
    std::string problem;      ///< Why the disk takes no objects. Empty if it does.
  };

  /// The principal of objects that this machine has made, and that no source has.
  static constexpr PrincipalId kLocalPrincipal = 0;

  /// Fails as `unavailable` while another process has one of the folders. A folder that can't be used is left
  /// out, unless it is the main one.
  static Result<std::unique_ptr<DiskCache>> open(Options options);
  DiskCache(DiskCache&&) = delete;
  ~DiskCache();

  /// The main folder, and how to write to the cache's disks.
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] DiskIo& disk_io() const { return disk_io_; }

  // Reading.

  /// The range must lie within one chunk.
  ReadResult read(const Object& object, PrincipalId principal, std::uint64_t offset, std::span<char> out);

  /// Returns the object's record, if this version is the cached one.
  std::optional<CacheRecord> find(const Object& object);
  bool contains(const Object& object, std::uint64_t chunk);
  bool contains(const Object& object, ChunkRange range);

  /// Records that the source has let `principal` read the cached version.
  void add_principal(const Object& object, PrincipalId principal);

  std::optional<ChunkLocation> locate(const Object& object, std::uint64_t chunk);

  /// Drops a chunk of a large object from the kernel's page cache, because the reader now has a copy of its
  /// own.
  void drop_page_cache(const Object& object, std::uint64_t chunk);

  // Writing.

  /// Reserves space, evicting what `admission` allows. Returns null if there is not enough. In a full cache
  /// it may wait, so hold no Mutex.
  DiskSpace::ReservationPtr reserve(std::uint64_t bytes, const AdmissionOptions& admission);

  /// Caches a chunk that the source gave to `principal`. Returns false if the disk fails.
  bool write(const Object& object, std::uint64_t chunk, std::string_view bytes, PrincipalId principal,
             DiskSpace::ReservationPtr& reservation, PageCacheUse page_cache = PageCacheUse::keep);

  /// The number of disks, which never changes, and the one to which `write` would now put the object.
  [[nodiscard]] std::size_t disk_count() const;
  std::size_t disk_of(const Object& object);

  /// Caches a large object by hard-linking the file at `path`, which must never change again. `checksums` has
  /// one for each block of what the file should hold. It fails if the main folder's disk would get more than
  /// its share.
  Result<> adopt_file(const Object& object, const std::string& path, std::span<const std::uint64_t> checksums,
                      PrincipalId principal);

  /// Moves the cached chunks of the large object `from` to the object `to`, without copying them. Only chunks
  /// for which `is_same` is true stay cached.
  void rekey(const Object& from, const Object& to, PrincipalId principal,
             const std::function<bool(std::uint64_t chunk)>& is_same);

  /// Calls `save` just before another version replaces the object's record, for as long as the result lives.
  /// Eviction doesn't call it. `save` runs under a shard's lock, so the only method that it may call
  /// is `locate`.
  [[nodiscard]] KeyedCallbacks::Registration before_replacement(const Object& object,
                                                                std::function<void()> save) {
    return replacement_callbacks_.add(record_key(object), std::move(save));
  }

  /// Call this when the main folder's disk is full before the cache is. It evicts to free `bytes` there, and
  /// returns whether it has freed any. For a while, new bytes are then cached only by evicting old ones.
  bool free_disk_space(std::uint64_t bytes);

  /// Evicts from each disk of which less than `share` is free, and keeps the cache from growing there. Call
  /// it about once a second.
  void keep_free(double share);

  /// Writes out the indexes, which otherwise follow within a moment.
  void flush();

  // Whole files, for the kernel and for memory mappings.

  /// Returns whether a large object is fully cached and intact. It reads the whole file, on several cores,
  /// unless that was verified since the machine's boot and is unchanged. Concurrent calls for one object wait
  /// for each other, so that only the first reads it.
  bool verify(const Object& object, const Cancel& cancel);

  /// Returns the file of a large object that is fully cached, has passed `verify`, and is unchanged since, or
  /// else null. The object is not evicted while the result lives.
  DataFolder::SharedFd open_verified_file(const Object& object, PrincipalId principal);

  /// Returns the object's file, which is not evicted while the result lives. The content may be partial or
  /// damaged.
  DataFolder::SharedFd retain_file(const Object& object);

  /// Finds an object that a LocalObjectWriter has written.
  std::optional<Object> find_local_object(const std::string& origin, const std::string& key);

  // Eviction and pins.

  /// Tells the eviction policy that the object is in use.
  void record_read(const Object& object, std::uint64_t missed_bytes, TenantAccount* tenant = nullptr);

  /// Says that the object is about to be read. While the result lives, other objects are evicted before it.
  [[nodiscard]] AnnouncedObjects::AnnouncementPtr announce(const Object& object) {
    return announced_.announce(record_key(object));
  }

  /// Protects the object's cached bytes from eviction, at least until `until`.
  void pin(const Object& object, WallTime until);

  /// Like `pin`, but may also shorten a pin.
  void set_pin(const Object& object, WallTime until);

  /// Makes a folder evictable at once, unless it is read again.
  void mark_idle(const std::string& origin, const std::string& prefix);

  /// Evicts an object or a folder, pinned or not, and returns the number of bytes evicted.
  std::uint64_t evict(const std::string& origin, const std::string& path);

  // Replicas and copies in a cluster. cache_shard_replicas.cpp explains the difference.

  /// Records that this member is responsible for the chunk's group in the cluster, so the group is no longer
  /// evicted as a copy.
  void mark_as_replica(const ReplicatedObject& replicated, std::uint64_t chunk);

  /// Records that only other members are responsible for the chunk's group, so it is evicted first.
  void mark_as_copy(const Object& object, std::uint64_t chunk);

  /// The visitor may use the disk cache, and returns whether to go on.
  void for_each_replicated(const std::function<bool(const ReplicatedObject&)>& visit);

  TenantAccounts& tenants() { return *tenants_; }

  // Statistics.

  /// It takes no lock.
  [[nodiscard]] Totals totals() const;
  std::vector<DiskUsage> disks();

  /// What is cached beneath a folder. It reads all of those records.
  Totals totals_beneath(const std::string& origin, const std::string& prefix);

  /// What is cached of an object or a folder. It too reads all of those records.
  std::uint64_t cached_bytes(const std::string& origin, const std::string& path);

  /// Sentences about the disks that have come or gone since the last start.
  [[nodiscard]] const std::vector<std::string>& notices() const;

  /// Grows whenever cached bytes are dropped.
  [[nodiscard]] std::uint64_t removals() const;

  /// The `count` largest eviction units, the largest first.
  std::vector<UnitUsage> largest_units(std::size_t count);

  /// The most that objects can take.
  [[nodiscard]] std::uint64_t usable_bytes() const { return space_->usable_bytes(); }
  [[nodiscard]] bool is_nearly_full() const { return space_->shortfall(usable_bytes() / 4) > 0; }

 private:
  friend class LocalObjectWriter;

  /// A record, and the shard that has it.
  struct Found {
    CacheShard* shard;
    CacheRecord record;
  };

  explicit DiskCache(const Options& options);

  std::optional<Found> look_up(const KeyedObject& keyed);

  /// The shard that takes the object's next bytes.
  static CacheShard& shard_to_write(const KeyedObject& keyed, std::span<CacheShard* const> shards);
  Result<> store(const KeyedObject& keyed, std::uint64_t chunk, std::string_view bytes, PrincipalId principal,
                 const DiskSpace::Reservation& reservation, PageCacheUse page_cache);

  /// Calls `create`, which gives the object a record in `target`, with the pin that it has in other shards.
  /// If that succeeds, their records go.
  static Result<> supersede(const KeyedObject& keyed, std::span<CacheShard* const> shards, CacheShard& target,
                            const std::function<Result<>(WallTime pinned_until)>& create);

  const std::string folder_;
  DiskIo& disk_io_;
  KeyedCallbacks replacement_callbacks_;
  AnnouncedObjects announced_;
  std::unique_ptr<TenantAccounts> tenants_;
  std::unique_ptr<EvictionPolicy> eviction_policy_;
  std::unique_ptr<DiskSet> disks_;
  std::unique_ptr<DiskSpace> space_;
  std::unique_ptr<Evictor> evictor_;
};

}  // namespace feedline
