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
#include <condition_variable>
#include <memory>
#include <set>
#include <span>

#include "base/cancel.h"
#include "base/keyed_callbacks.h"
#include "base/mutex.h"
#include "base/payload.h"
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

  /// The range must lie within one chunk.
  ReadResult read(const Object& object, PrincipalId principal, std::uint64_t offset, std::span<char> out);

  /// Returns the object's record, if this version is the cached one.
  std::optional<CacheRecord> find(const Object& object);
  bool contains(const Object& object, std::uint64_t chunk);
  bool contains(const Object& object, ChunkRange run);
  void add_principal(const Object& object, PrincipalId principal);

  /// Tells the eviction policy that the object is in use.
  void record_read(const Object& object, std::uint64_t missed_bytes);

  /// Reserves space, evicting what `admission` allows. Returns null if there is not enough.
  DiskSpace::ReservationPtr reserve(std::uint64_t bytes, const AdmissionOptions& admission);

  /// Caches a chunk that the source gave to `principal`. Returns false if the disk fails.
  bool write(const Object& object, std::uint64_t chunk, std::string_view bytes, PrincipalId principal,
             DiskSpace::ReservationPtr& reservation);

  /// Caches a large object by hard-linking the file at `path`, which must never change again. The checksums
  /// are computed from `bytes`, which are what the file should hold.
  Result<> adopt_file(const Object& object, const std::string& path, const Payload& bytes,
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
    return replacement_watchers_.add(record_key(object), std::move(save));
  }

  /// Call this when the disk is full before the cache is. For a while, new bytes are then admitted only by
  /// evicting old ones.
  void on_disk_full() { space_.on_disk_full(); }

  /// Protects the object's cached bytes from eviction, at least until `until`.
  void pin(const Object& object, WallTime until);

  /// Like `pin`, but may also shorten a pin.
  void set_pin(const Object& object, WallTime until);

  /// Finds an object that a LocalObjectWriter has written.
  std::optional<Object> find_local_object(const std::string& origin, const std::string& key);

  /// Evicts an object or a folder, pinned or not, and returns the number of bytes evicted.
  std::uint64_t evict(const std::string& origin, const std::string& path);

  /// Makes a folder evictable at once, unless it is read again.
  void mark_idle(const std::string& origin, const std::string& prefix);

  /// Returns the file of a large object that is fully cached, has passed `verify`, and is unchanged since, or
  /// else null. The object is not evicted while the result lives.
  DataFolder::SharedFd open_verified_file(const Object& object, PrincipalId principal);

  /// Returns the object's file, which is not evicted while the result lives. The content may be partial or
  /// damaged.
  DataFolder::SharedFd retain_file(const Object& object);

  /// Returns whether a large object is fully cached and intact. It reads the whole file, unless that was
  /// verified before and is unchanged. Concurrent calls for one object wait for each other, so that only the
  /// first reads it.
  bool verify(const Object& object, const Cancel& cancel);

  /// Drops a chunk of a large object from the kernel's page cache, because the reader now has a copy of its
  /// own.
  void drop_page_cache(const Object& object, std::uint64_t chunk);

  std::optional<ChunkLocation> locate(const Object& object, std::uint64_t chunk);

  /// Records that this member is responsible for the chunk's group in the cluster, so the group is no longer
  /// evicted as a copy.
  void mark_as_replica(const ReplicatedObject& replicated, std::uint64_t chunk);

  /// Records that only other members are responsible for the chunk's group, so it is evicted first.
  void mark_as_copy(const Object& object, std::uint64_t chunk);

  /// The visitor may use the disk cache, and returns whether to go on.
  void for_each_replicated(const std::function<bool(const ReplicatedObject&)>& visit);

  Totals totals();

  /// Grows whenever cached bytes are dropped.
  [[nodiscard]] std::uint64_t removals() const { return index_.removals(); }

  /// The `count` largest eviction units, the largest first.
  std::vector<UnitUsage> largest_units(std::size_t count);

  /// The most that objects can take.
  [[nodiscard]] std::uint64_t usable_bytes() const { return space_.usable_bytes(); }
  [[nodiscard]] bool is_nearly_full() const { return space_.shortfall(usable_bytes() / 4) > 0; }

  void flush() { index_.database().flush(); }

 private:
  friend class LocalObjectWriter;

  /// A pack that is being filled. The kernel lets one thread at a time write to a file, so several packs are
  /// filled in parallel.
  struct OpenPack {
    Mutex mutex;  // Guards the rest, and is taken before mutex_.
    FileId file = 0;
    std::uint64_t end = 0;
  };
  static constexpr std::size_t kOpenPacks = 4;

  /// The lengths of ranges to free in packs, by file and position. Adjacent ranges are freed together.
  using Holes = std::map<std::pair<FileId, std::uint64_t>, std::uint64_t>;

  /// Locks mutex_. Large files that are removed under it are closed only after the unlock, since freeing them
  /// can take seconds.
  class RecordsLock {
   public:
    explicit RecordsLock(DiskCache& disk_cache) : disk_cache_(disk_cache), lock_(disk_cache.mutex_) {}
    RecordsLock(RecordsLock&&) = delete;
    ~RecordsLock() { removed_.swap(disk_cache_.removed_); }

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
  Result<std::uint64_t> append(OpenPack& pack, std::string_view bytes);
  Result<FileId> file_for(const Object& object);
  Result<> read_chunk(const CacheRecord& record, const Checksums& checksums, std::uint64_t offset,
                      std::span<char> out);
  bool verify_chunks(const Object& object, const Cancel& cancel);

  /// Without a `chunk`, the whole object is damaged.
  void discard_damaged(const Object& object, const CacheRecord& seen, std::optional<std::uint64_t> chunk,
                       const Error& damage);
  void recount();
  void maintain();

  // These need mutex_.
  DataFolder::SharedFd mark_in_use(FileId id, const DataFolder::SharedFd& file);
  void replace(const std::string& key, const std::optional<CacheRecord>& old,
               const std::optional<CacheRecord>& record, Holes& holes);
  void install(const Object& object, CacheRecord record, std::span<const CacheIndex::NewChunk> chunks);
  void remove_file(FileId id);
  void remove_files_except(const std::set<FileId>& in_use);
  void punch_holes(const Holes& holes);
  void evict_for(std::uint64_t bytes, const AdmissionOptions& admission);
  void evict_until_fit(std::uint64_t bytes, const EvictionPolicy::VictimFilter& filter);
  void evict_from_unit(const std::string& unit, std::uint64_t bytes);
  [[nodiscard]] bool is_in_use(FileId file) const;
  std::vector<std::uint64_t> chunks_in_group(FileId file, std::uint64_t chunk);
  void set_copy_bit(const std::string& key, std::uint64_t chunk, bool is_copy);
  void evict_copies(const std::string& prefix, std::uint64_t bytes);
  std::uint64_t evict_chunk_group(const std::string& key, CacheRecord& record, std::uint64_t first);
  void evict_for_copy(std::uint64_t bytes, const AdmissionOptions& admission);

  const std::uint64_t pack_bytes_;
  EvictionPolicy eviction_policy_;
  CacheIndex index_;
  DataFolder files_;
  DiskSpace space_;
  std::array<OpenPack, kOpenPacks> packs_;
  std::atomic<std::size_t> next_pack_ = 0;
  KeyedCallbacks replacement_watchers_;

  Mutex mutex_;                                // Orders all changes of records.
  std::vector<DataFolder::SharedFd> removed_;  // Guarded by mutex_. See Lock.
  std::set<FileId>
      unfinished_files_;  // Guarded by mutex_. Files that are being filled, and have no record yet.
  std::set<std::string> verifying_;  // Guarded by mutex_. The objects' IDs.
  std::condition_variable verify_ended_;
  Instant next_copy_search_;                                // Guarded by mutex_.
  std::map<FileId, std::weak_ptr<const Fd>> files_in_use_;  // Guarded by mutex_.
  Lru<std::string> verified_;  // Guarded by mutex_. The size and ctime at which a file was intact.

  std::optional<PeriodicTask> maintenance_ticker_;
};

}  // namespace feedline
