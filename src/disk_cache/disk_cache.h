// The bytes of objects on local disk.
//
// Objects of up to one chunk are appended to packs. A larger one has a sparse file to itself, at its own
// offsets, so that the kernel can read it directly. Nothing is synced: bytes are written before the record
// that names them, and checked whenever they are read, so any damage is a miss.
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
    std::function<std::uint64_t()> other_bytes = [] { return 0; };  ///< What else counts against it.
    DiskIo* disk = &system_disk_io();
  };

  enum class ReadResult : std::uint8_t {
    hit,
    miss,
    unauthorized,  ///< The object is here, but the source has not yet let this reader have it.
  };

  struct Totals {
    std::uint64_t capacity = 0;
    std::uint64_t used = 0;
    std::uint64_t pinned = 0;
  };

  /// The files that lie right in one folder, whose name ends in a slash, or one huge file.
  struct UnitUsage {
    std::string name;
    std::uint64_t bytes = 0;
  };

  /// Where a chunk lies. Whoever takes the bytes from there has to check them.
  struct ChunkLocation {
    DataFolder::SharedFd file;
    std::uint64_t position = 0;
    Checksums checksums;
    std::vector<PrincipalId> principals;
  };

  /// An object of which a cluster keeps several copies.
  struct ReplicatedObject {
    Object object;
    std::string principal;
    unsigned replicas = 1;
    WallTime pinned_until;
  };

  /// The reader of what this machine has made, and no source has.
  static constexpr PrincipalId kLocalPrincipal = 0;

  static Result<std::unique_ptr<DiskCache>> open(Options options);

  /// The range lies within one chunk.
  ReadResult read(const Object& object, PrincipalId principal, std::uint64_t offset, std::span<char> out);

  /// The record of this very version.
  std::optional<CacheRecord> find(const Object& object);
  bool contains(const Object& object, std::uint64_t chunk);
  bool contains(const Object& object, ChunkRange run);
  void add_principal(const Object& object, PrincipalId principal);

  /// Tells eviction that the object is in use.
  void record_read(const Object& object, std::uint64_t missed_bytes);

  /// Sets space aside, evicting what `claim` allows. Null if there is not enough.
  DiskSpace::ReservationPtr reserve(std::uint64_t bytes, const AdmissionOptions& admission);

  /// Keeps a chunk that the source gave to `reader`, in `room`. Returns false if the disk fails.
  bool write(const Object& object, std::uint64_t chunk, std::string_view bytes, PrincipalId principal,
             DiskSpace::ReservationPtr& reservation);

  /// Takes the file at `path`, which holds a large object and never changes again, without copying it. The
  /// checksums are made from `bytes`, which are what the file should hold.
  Result<> adopt_file(const Object& object, const std::string& path, const Payload& bytes,
                      PrincipalId principal);

  /// Turns what is cached of one large object into the start of another. Chunks for which `is_same` stay.
  void rekey(const Object& from, const Object& to, PrincipalId principal,
             const std::function<bool(std::uint64_t chunk)>& is_same);

  /// Calls `save` just before another version takes the place of the object's record, for as long as the
  /// result lives. Eviction doesn't call it. It runs under the store's lock, and of the store it may use only
  /// `locate`.
  [[nodiscard]] KeyedCallbacks::Registration before_replacement(const Object& object,
                                                                std::function<void()> save) {
    return replacement_watchers_.add(record_key(object), std::move(save));
  }

  /// The disk is full before the cache is, so for a while new bytes displace old ones.
  void on_disk_full() { space_.on_disk_full(); }

  /// Protects what is cached of the object, at least until then.
  void pin(const Object& object, WallTime until);

  /// The same, but it may also shorten a pin.
  void set_pin(const Object& object, WallTime until);

  /// What a Deposit has left under a key.
  std::optional<Object> find_local_object(const std::string& origin, const std::string& key);

  /// Drops an object or a folder, pinned or not, and returns how many bytes that was.
  std::uint64_t evict(const std::string& origin, const std::string& path);

  /// Makes a folder the first to go, unless it is read again.
  void mark_idle(const std::string& origin, const std::string& prefix);

  /// The file of a large object that is whole, has passed `verify`, and is unchanged since. Eviction
  /// spares it while the result lives.
  DataFolder::SharedFd open_verified_file(const Object& object, PrincipalId principal);

  /// Makes eviction spare an object's file while the result lives. It says nothing of the content.
  DataFolder::SharedFd retain_file(const Object& object);

  /// Reads all of a large object, unless that is not needed. Returns whether it is whole and intact. Callers
  /// for one object take turns, so that only the first reads it.
  bool verify(const Object& object, const Cancel& cancel);

  /// The chunk of a large object has gone to someone who keeps it, so the store's copy needn't stay in
  /// memory.
  void drop_page_cache(const Object& object, std::uint64_t chunk);

  std::optional<ChunkLocation> locate(const Object& object, std::uint64_t chunk);

  /// This member is one of those that keep the chunk's group for the cluster, so that is no copy any more.
  void mark_as_replica(const ReplicatedObject& replicated, std::uint64_t chunk);

  /// Others keep the group now, so it is a copy.
  void mark_as_copy(const Object& object, std::uint64_t chunk);

  /// The visitor may use the store, and returns whether to go on.
  void for_each_replicated(const std::function<bool(const ReplicatedObject&)>& visit);

  Totals totals();

  /// Grows whenever cached bytes are dropped.
  [[nodiscard]] std::uint64_t removals() const { return index_.removals(); }

  /// The largest first.
  std::vector<UnitUsage> largest_units(std::size_t count);

  /// The most that objects can take.
  [[nodiscard]] std::uint64_t usable_bytes() const { return space_.usable_bytes(); }
  [[nodiscard]] bool is_nearly_full() const { return space_.shortfall(usable_bytes() / 4) > 0; }

  void flush() { index_.database().flush(); }

 private:
  friend class LocalObjectWriter;

  /// The kernel lets one thread at a time write to a file, so several packs are filled side by side.
  struct OpenPack {
    Mutex mutex;  // Guards the rest, and is taken before mutex_.
    FileId file = 0;
    std::uint64_t end = 0;
  };
  static constexpr std::size_t kOpenPacks = 4;

  /// Ranges of packs to free, by file and position. Neighbours are freed together.
  using Holes = std::map<std::pair<FileId, std::uint64_t>, std::uint64_t>;

  /// Holds mutex_. Large files that are removed meanwhile are freed after it, since that can take seconds.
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

  /// With no chunk, the damage is to the whole object.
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
