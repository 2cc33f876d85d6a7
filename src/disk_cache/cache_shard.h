// One shard of the disk cache: an index, the data files that it describes, and a lock for changes.
//
// Objects of up to one chunk are appended to shared files, called packs. A larger object has a sparse file of
// its own, with each byte at its offset in the object, so that the kernel can read the file directly. Nothing
// is synced: bytes are written before the record that names them, and verified whenever they are read, so any
// damage is just a cache miss.
//
// A read doesn't take the lock. Files are created and written before it is taken, and freed after it is
// released.
#pragma once

#include <deque>
#include <memory>
#include <span>

#include "base/cancel.h"
#include "base/keyed_callbacks.h"
#include "base/single_flight.h"
#include "disk_cache/announced_objects.h"
#include "disk_cache/cache_index.h"
#include "disk_cache/cached_object.h"

namespace feedline {

/// Thread-safe.
class CacheShard {
 public:
  /// What all shards of a cache share.
  struct Shared {
    EvictionPolicy& eviction_policy;
    KeyedCallbacks& replacement_callbacks;  ///< By record key. They run under a shard's lock.
    DiskIo& disk_io;
    unsigned cores;
  };

  struct Options {
    std::string folder;  ///< Of the disk.
    ShardId id;
    std::size_t shards_on_disk = 1;
    std::uint64_t disk_capacity = 0;  ///< About how much the disk will hold.
    std::size_t max_open_files = 0;
    std::function<void()> on_fault;  ///< Called on damage or an error that may mean a failing disk.
  };

  /// How written bytes are cached.
  struct WriteOptions {
    PrincipalId principal = 0;
    WallTime pinned_until;
    bool is_copy = false;
    PageCacheUse page_cache = PageCacheUse::keep;
  };

  /// A data file that no record refers to. It is removed with this object, unless it has been installed.
  class LooseFile {
   public:
    LooseFile(LooseFile&& other) noexcept
        : shard_(other.shard_), id_(std::exchange(other.id_, 0)), disk_bytes_(other.disk_bytes_) {}
    ~LooseFile();

    Result<> write(std::string_view bytes, std::uint64_t offset);
    [[nodiscard]] std::string path() const { return shard_.files_.path_of(id_); }

   private:
    friend class CacheShard;
    LooseFile(CacheShard& shard, FileId id, std::uint64_t disk_bytes);

    CacheShard& shard_;
    FileId id_;
    std::uint64_t disk_bytes_;
  };

  /// The content of a large object that is moved into a shard as a whole.
  struct Import {
    std::vector<CacheIndex::NewChunk> chunks;
    WallTime pinned_until;
    std::weak_ptr<const Fd> use;  ///< While it lives, the file is not evicted.
  };

  struct Eviction {
    std::uint64_t bytes = 0;

    /// Set if nothing of the unit is left to evict now: when more can go, or the latest time if nothing is
    /// left.
    std::optional<WallTime> exhausted_until;
    bool has_spared = false;  ///< Only the objects that the caller spares are left.
  };

  static Result<std::unique_ptr<CacheShard>> open(const Shared& shared, Options options);
  static std::string index_path(const std::string& folder, std::size_t number);

  // Reading. DiskCache describes the methods that it passes on. A `record` must be what `find` has returned.

  std::optional<CacheRecord> find(const KeyedObject& keyed);
  CacheReadResult read(const KeyedObject& keyed, const CacheRecord& record, PrincipalId principal,
                       std::uint64_t offset, std::span<char> out);
  bool contains(const CacheRecord& record, std::uint64_t chunk);
  std::optional<CachedChunkLocation> locate(CacheRecord record, std::uint64_t chunk);
  void drop_page_cache(const CacheRecord& record, std::uint64_t chunk);

  /// The size of a completely cached version of the object, or 0.
  std::uint64_t find_complete_size(const Object& object);

  // Writing.

  /// Fails as `stale` if the object's file is evicted meanwhile, or the index takes no changes for now.
  Result<> write(const KeyedObject& keyed, std::uint64_t chunk, std::string_view bytes,
                 const WriteOptions& options);

  /// Changes the record, if this version is the cached one. `change` returns whether it has done so.
  void update(const KeyedObject& keyed, const std::function<bool(CacheRecord&)>& change);

  /// When an object gets a record in another shard, that takes the pin which `find_pin` returns, and this
  /// shard then drops what the new record replaces. Nothing if there is no such thing.
  std::optional<WallTime> find_pin(const KeyedObject& keyed);
  void drop_replaced(const KeyedObject& keyed);

  // Whole files, in cache_shard_import.cpp.

  Result<LooseFile> create_file();
  Result<LooseFile> link_file(const std::string& path, std::uint64_t size);
  void install(const KeyedObject& keyed, LooseFile file, PrincipalId principal, const Import& import);

  /// Removes a large object's record, and gives up its file with those chunks that `to` has too. Nothing if
  /// there are none, or if the file is in use and would have to change.
  std::optional<std::pair<LooseFile, Import>> detach(const KeyedObject& from, const Object& to,
                                                     const std::function<bool(std::uint64_t)>& is_same);

  // Verification, in cache_shard_verification.cpp.

  bool verify(const KeyedObject& keyed, const Cancel& cancel);
  DataFolder::SharedFd open_verified_file(const KeyedObject& keyed, const CacheRecord& record);
  DataFolder::SharedFd retain_file(const KeyedObject& keyed, const CacheRecord& record);

  // Eviction, in cache_shard_eviction.cpp. Each returns how much it has evicted.

  /// `spared` may be null.
  Eviction evict_from_unit(const std::string& unit, std::uint64_t bytes, const AnnouncedObjects* spared);

  /// The cached bytes of the records with this prefix, and how many of them are pinned.
  std::pair<std::uint64_t, std::uint64_t> usage_of(const std::string& prefix);

  /// Evicts the records with this prefix, pinned or not.
  std::uint64_t evict_all(const std::string& prefix);

  // Replicas and copies, in cache_shard_replicas.cpp.

  void mark_as_replica(const KeyedObject& keyed, const ReplicatedCacheObject& replicated,
                       std::uint64_t chunk);
  void mark_as_copy(const KeyedObject& keyed, std::uint64_t chunk);
  bool for_each_replicated(const std::function<bool(const ReplicatedCacheObject&)>& visit);
  std::uint64_t evict_copies(const std::string& prefix, std::uint64_t bytes);
  [[nodiscard]] bool may_have_copies() const { return may_have_copies_; }

  // Recovery, in cache_shard_recovery.cpp.

  /// Tells the eviction policy of the units that it doesn't know yet.
  void load_units();

  /// Goes on with the check of the data files, or with a recount. Returns whether there was anything to do.
  /// Calls must not overlap.
  bool maintain();

  /// Whether `maintain` gets through all that it has to do in some tens of milliseconds.
  [[nodiscard]] bool is_small() const { return index_.database().disk_bytes() <= max_small_index_bytes_; }

  [[nodiscard]] ShardId id() const { return options_.id; }
  bool is_empty() { return !index_.has_records("") && !index_.needs_recount(); }
  [[nodiscard]] std::uint64_t disk_bytes() const { return loose_bytes_ + index_.disk_bytes(); }
  [[nodiscard]] std::uint64_t pinned_bytes() const { return index_.pinned_bytes(); }
  [[nodiscard]] std::uint64_t removals() const { return index_.removals(); }
  void flush() { index_.database().flush(); }

 private:
  /// A pack that is being filled.
  struct OpenPack {
    Mutex mutex;  // Taken first, then a file's write mutex, and then mutex_.
    FileId file FL_GUARDED_BY(mutex) = 0;
    std::uint64_t end FL_GUARDED_BY(mutex) = 0;
  };

  /// The disk space that no record needs any more. It is collected under mutex_, and freed by the destructor,
  /// which must run after the lock has been released.
  class Garbage {
   public:
    explicit Garbage(CacheShard& shard) : shard_(shard) {}
    Garbage(Garbage&&) = delete;
    ~Garbage();

    void add_file(FileId id, std::uint64_t disk_bytes);
    void add_range(const CacheRecord& packed) { holes_[{packed.file, packed.position}] = packed.size; }
    void remove_files() { files_.clear(); }

   private:
    CacheShard& shard_;
    std::vector<LooseFile> files_;
    std::map<std::pair<FileId, std::uint64_t>, std::uint64_t> holes_;  // Lengths, by file and position.
  };

  CacheShard(const Shared& shared, Options options, std::unique_ptr<Database> database);

  Result<> write_packed(const KeyedObject& keyed, std::string_view bytes, const WriteOptions& options);
  Result<std::optional<LooseFile>> append(OpenPack& pack, std::string_view bytes) FL_REQUIRES(pack.mutex);
  Result<> write_chunk(const KeyedObject& keyed, std::uint64_t chunk, std::string_view bytes,
                       const WriteOptions& options);

  /// The file of a large object. It is created, with an empty record, unless this version has one.
  Result<FileId> file_for(const KeyedObject& keyed);

  /// Takes the pins from the other versions of a huge object, and returns the longest.
  WallTime unpin_other_versions(const KeyedObject& keyed) FL_REQUIRES(mutex_);
  Result<> read_chunk(const CacheRecord& record, const Checksums& checksums, std::uint64_t offset,
                      std::span<char> out);

  /// Gives the object a record with other bytes, and passes the old record's pin on to it.
  void replace_version(const std::string& key, CacheRecord record, const CacheIndex::Written& written,
                       Garbage& garbage) FL_REQUIRES(mutex_);
  void replace(const std::string& key, const std::optional<CacheRecord>& old,
               const std::optional<CacheRecord>& record, Garbage& garbage,
               const CacheIndex::Written& written = {}) FL_REQUIRES(mutex_);

  /// Hold the file's write mutex.
  void punch_holes(std::span<const DataFolder::FileRange> ranges) FL_EXCLUDES(mutex_);

  /// Call this once a record refers to the file.
  void on_installed(LooseFile& file);
  void forget_loose_file(FileId id, std::uint64_t disk_bytes);
  bool is_loose(FileId id);

  bool verify_chunks(const KeyedObject& keyed, const CacheRecord& record, const Cancel& cancel);
  DataFolder::SharedFd mark_in_use(FileId id, const DataFolder::SharedFd& file) FL_REQUIRES(mutex_);
  [[nodiscard]] bool is_in_use(FileId file) const FL_REQUIRES(mutex_);

  std::vector<std::uint64_t> chunks_in_group(FileId file, std::uint64_t chunk);
  void set_copy_bit(const std::string& key, std::uint64_t chunk, bool is_copy) FL_REQUIRES(mutex_);
  std::uint64_t evict_copied_groups(const std::string& key, FileId file, std::uint64_t bytes);

  /// Without a `chunk`, the whole object is damaged.
  void discard_damaged(const KeyedObject& keyed, const CacheRecord& seen, std::optional<std::uint64_t> chunk,
                       const Error& damage);
  void check_next_files();
  void check_file(FileId file);
  void recount();

  const Shared shared_;
  const Options options_;
  const std::uint64_t pack_bytes_;
  const std::uint64_t max_small_index_bytes_;
  CacheIndex index_;
  DataFolder files_;
  std::deque<OpenPack> packs_;
  std::atomic<std::size_t> next_pack_ = 0;
  std::atomic<bool> may_have_copies_ = true;
  SingleFlight<> verifications_;  // By record key.

  // Only `maintain` uses these. The check goes from the back of each list.
  bool needs_file_check_ = true;
  std::vector<Subfolder> unchecked_subfolders_;
  std::vector<FileId> unchecked_files_;

  Mutex mutex_;  // Serializes all changes of index_, which is read without it.
  std::map<FileId, std::weak_ptr<const Fd>> files_in_use_ FL_GUARDED_BY(mutex_);

  Mutex loose_mutex_;  // Taken after mutex_.
  std::set<FileId> loose_files_ FL_GUARDED_BY(loose_mutex_);
  std::atomic<std::uint64_t> loose_bytes_ = 0;
};

}  // namespace feedline
