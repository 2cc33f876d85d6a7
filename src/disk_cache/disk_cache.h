// This folder is the disk cache: the bytes of objects on local disk, and the index that describes them.
// DiskCache is its interface. EvictionPolicy chooses what to evict, and disk_cache_eviction.cpp evicts it.
//
// Objects of up to one chunk are appended to shared files, called packs. A larger object has a sparse file of
// its own, with each byte at its offset in the object, so that the kernel can read the file directly. Nothing
// is synced: bytes are written before the record that names them, and verified whenever they are read, so any
// damage is just a cache miss.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <set>
#include <span>

#include "base/cancel.h"
#include "base/keyed_callbacks.h"
#include "base/mutex.h"
#include "base/payload.h"
#include "base/single_flight.h"
#include "core/object.h"
#include "disk_cache/cache_index.h"
#include "disk_cache/data_folder.h"
#include "disk_cache/disk_space.h"

namespace feedline {

/// Thread-safe. One process at a time may use a folder.
class DiskCache {
 public:
  struct Options {
    std::string folder;
    std::uint64_t capacity = 0;
    std::function<std::uint64_t()> other_bytes = [] { return 0; };  ///< Other use of the capacity.
    DiskIo* disk = &system_disk_io();
  };

  enum class ReadResult : std::uint8_t {
    hit,
    miss,
    unauthorized,  ///< The object is cached, but the source has not yet let this principal read it.
  };

  /// Whether written bytes stay in the kernel's page cache.
  enum class PageCacheUse : std::uint8_t {
    keep,
    bypass,  ///< For a large object's chunk that is not read from the disk soon. Best aligned to 4 KiB.
  };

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

  /// Where a chunk lies on disk. Whoever reads the bytes from there has to verify them.
  struct ChunkLocation {
    DataFolder::SharedFd file;
    std::uint64_t position = 0;
    Checksums checksums;
    std::vector<PrincipalId> principals;
  };

  /// An object of which the cluster holds several replicas.
  struct ReplicatedObject {
    Object object;
    std::string principal;
    unsigned replicas = 1;
    WallTime pinned_until;
  };

  /// The principal of objects that this machine has made, and that no source has.
  static constexpr PrincipalId kLocalPrincipal = 0;

  static Result<std::unique_ptr<DiskCache>> open(Options options);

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

  /// Reserves space, evicting what `admission` allows. Returns null if there is not enough.
  DiskSpace::ReservationPtr reserve(std::uint64_t bytes, const AdmissionOptions& admission);

  /// Caches a chunk that the source gave to `principal`. Returns false if the disk fails.
  bool write(const Object& object, std::uint64_t chunk, std::string_view bytes, PrincipalId principal,
             DiskSpace::ReservationPtr& reservation, PageCacheUse page_cache = PageCacheUse::keep);

  /// The number of disks, which never changes, and the one to which `write` would now put the object.
  [[nodiscard]] std::size_t disk_count() const;
  std::size_t disk_of(const Object& object);

  /// Caches a large object by hard-linking the file at `path`, which must never change again. `checksums` has
  /// one for each block of what the file should hold.
  Result<> adopt_file(const Object& object, const std::string& path, std::span<const std::uint64_t> checksums,
                      PrincipalId principal);

  /// Moves the cached chunks of the large object `from` to the object `to`, without copying them. Only chunks
  /// for which `is_same` is true stay cached.
  void rekey(const Object& from, const Object& to, PrincipalId principal,
             const std::function<bool(std::uint64_t chunk)>& is_same);

  /// Calls `save` just before another version replaces the object's record, for as long as the result lives.
  /// Eviction doesn't call it. `save` runs under the disk cache's lock, so the only method that it may call
  /// is `locate`.
  [[nodiscard]] KeyedCallbacks::Registration before_replacement(const Object& object,
                                                                std::function<void()> save) {
    return replacement_callbacks_.add(record_key(object), std::move(save));
  }

  /// Call this when the disk is full before the cache is. For a while, new bytes are then admitted only by
  /// evicting old ones.
  void on_disk_full() { space_.on_disk_full(); }

  /// Writes out the index, which otherwise follows within a moment.
  void flush() { index_.database().flush(); }

  // Whole files, for the kernel and for memory mappings.

  /// Returns whether a large object is fully cached and intact. It reads the whole file, unless that was
  /// verified before and is unchanged. Concurrent calls for one object wait for each other, so that only the
  /// first reads it.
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
  void record_read(const Object& object, std::uint64_t missed_bytes);

  /// Protects the object's cached bytes from eviction, at least until `until`.
  void pin(const Object& object, WallTime until);

  /// Like `pin`, but may also shorten a pin.
  void set_pin(const Object& object, WallTime until);

  /// Makes a folder evictable at once, unless it is read again.
  void mark_idle(const std::string& origin, const std::string& prefix);

  /// Evicts an object or a folder, pinned or not, and returns the number of bytes evicted.
  std::uint64_t evict(const std::string& origin, const std::string& path);

  // Replicas and copies in a cluster. disk_cache_replicas.cpp explains the difference.

  /// Records that this member is responsible for the chunk's group in the cluster, so the group is no longer
  /// evicted as a copy.
  void mark_as_replica(const ReplicatedObject& replicated, std::uint64_t chunk);

  /// Records that only other members are responsible for the chunk's group, so it is evicted first.
  void mark_as_copy(const Object& object, std::uint64_t chunk);

  /// The visitor may use the disk cache, and returns whether to go on.
  void for_each_replicated(const std::function<bool(const ReplicatedObject&)>& visit);

  // Statistics.

  Totals totals();

  /// Grows whenever cached bytes are dropped.
  [[nodiscard]] std::uint64_t removals() const { return index_.removals(); }

  /// The `count` largest eviction units, the largest first.
  std::vector<UnitUsage> largest_units(std::size_t count);

  /// The most that objects can take.
  [[nodiscard]] std::uint64_t usable_bytes() const { return space_.usable_bytes(); }
  [[nodiscard]] bool is_nearly_full() const { return space_.shortfall(usable_bytes() / 4) > 0; }

 private:
  friend class LocalObjectWriter;

  /// A pack that is being filled. The kernel lets one thread at a time write to a file, so several packs are
  /// filled in parallel.
  struct OpenPack {
    Mutex mutex;  // Taken before mutex_.
    FileId file FL_GUARDED_BY(mutex) = 0;
    std::uint64_t end FL_GUARDED_BY(mutex) = 0;
  };
  static constexpr std::size_t kOpenPacks = 4;

  /// The lengths of ranges to free in packs, by file and position. Adjacent ranges are freed together.
  using Holes = std::map<std::pair<FileId, std::uint64_t>, std::uint64_t>;

  /// Locks mutex_. Large files that are removed under it are closed only after the unlock, since freeing them
  /// can take seconds.
  class FL_THREAD_ANNOTATION(scoped_lockable) RecordsLock {
   public:
    explicit RecordsLock(DiskCache& disk_cache) FL_THREAD_ANNOTATION(acquire_capability(disk_cache.mutex_))
        : disk_cache_(disk_cache), lock_(disk_cache.mutex_) {}
    RecordsLock(RecordsLock&&) = delete;
    ~RecordsLock() FL_THREAD_ANNOTATION(release_capability()) { removed_.swap(disk_cache_.removed_); }

   private:
    DiskCache& disk_cache_;
    std::vector<DataFolder::SharedFd> removed_;  // Destroyed after lock_.
    MutexLock lock_;
  };

  DiskCache(Options options, std::unique_ptr<Database> database);

  Result<> write_packed(const Object& object, std::string_view bytes, PrincipalId principal,
                        const DiskSpace::Reservation& reservation);
  Result<> write_chunk(const Object& object, std::uint64_t chunk, std::string_view bytes,
                       PrincipalId principal, const DiskSpace::Reservation& reservation);
  Result<std::uint64_t> append(OpenPack& pack, std::string_view bytes) FL_REQUIRES(pack.mutex);

  /// The file of a large object. It is created, with an empty record, unless this version has one.
  Result<FileId> file_for(const Object& object);
  Result<> read_chunk(const CacheRecord& record, const Checksums& checksums, std::uint64_t offset,
                      std::span<char> out);

  /// Without a `chunk`, the whole object is damaged.
  void discard_damaged(const Object& object, const CacheRecord& seen, std::optional<std::uint64_t> chunk,
                       const Error& damage);
  void recount();
  void maintain();

  DataFolder::SharedFd mark_in_use(FileId id, const DataFolder::SharedFd& file) FL_REQUIRES(mutex_);

  /// Replaces a record, and frees the disk space of the old one. Ranges of packs are only added to `holes`,
  /// so that the caller can free many at once.
  void replace(const std::string& key, const std::optional<CacheRecord>& old,
               const std::optional<CacheRecord>& record, Holes& holes) FL_REQUIRES(mutex_);
  void replace_and_free(const std::string& key, const std::optional<CacheRecord>& old,
                        const std::optional<CacheRecord>& record) FL_REQUIRES(mutex_);

  /// Makes a file that already holds `chunks` the object's cached copy.
  void install(const Object& object, CacheRecord record, std::span<const CacheIndex::NewChunk> chunks)
      FL_REQUIRES(mutex_);
  void remove_file(FileId id) FL_REQUIRES(mutex_);
  void remove_files_except(const std::set<FileId>& referenced) FL_REQUIRES(mutex_);
  void punch_holes(const Holes& holes) FL_REQUIRES(mutex_);

  // The evict_ methods that take `bytes` try to make that many bytes fit, except evict_from_unit, which tries
  // to free that many.
  void evict_for(std::uint64_t bytes, const AdmissionOptions& admission) FL_REQUIRES(mutex_);
  void evict_until_fit(std::uint64_t bytes, const EvictionPolicy::VictimFilter& filter) FL_REQUIRES(mutex_);
  void evict_from_unit(const std::string& unit, std::uint64_t bytes) FL_REQUIRES(mutex_);
  [[nodiscard]] bool is_in_use(FileId file) const FL_REQUIRES(mutex_);
  std::vector<std::uint64_t> chunks_in_group(FileId file, std::uint64_t chunk) FL_REQUIRES(mutex_);
  void set_copy_bit(const std::string& key, std::uint64_t chunk, bool is_copy) FL_REQUIRES(mutex_);
  void evict_copies(const std::string& prefix, std::uint64_t bytes) FL_REQUIRES(mutex_);
  std::uint64_t evict_chunk_group(const std::string& key, CacheRecord& record, std::uint64_t first)
      FL_REQUIRES(mutex_);
  void evict_for_copy(std::uint64_t bytes, const AdmissionOptions& admission) FL_REQUIRES(mutex_);

  const std::uint64_t pack_bytes_;
  EvictionPolicy eviction_policy_;
  CacheIndex index_;
  DataFolder files_;
  DiskSpace space_;
  std::array<OpenPack, kOpenPacks> packs_;
  std::atomic<std::size_t> next_pack_ = 0;
  KeyedCallbacks replacement_callbacks_;
  SingleFlight<> verifications_;  // By the ID of the object.

  Mutex mutex_;  // Serializes all changes of index_, which is read without a lock.
  std::vector<DataFolder::SharedFd> removed_ FL_GUARDED_BY(mutex_);  // RecordsLock closes these.
  // Files of LocalObjectWriters, with no record yet.
  std::set<FileId> unfinished_files_ FL_GUARDED_BY(mutex_);

  Instant next_copy_search_ FL_GUARDED_BY(mutex_);
  std::map<FileId, std::weak_ptr<const Fd>> files_in_use_ FL_GUARDED_BY(mutex_);
  Lru<std::string> verified_ FL_GUARDED_BY(mutex_);  // The change stamp with which each file was intact.

  std::optional<PeriodicTask> maintenance_ticker_;
};

}  // namespace feedline
