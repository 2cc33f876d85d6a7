#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "database/database.h"
#include "disk_cache/cache_record.h"
#include "disk_cache/eviction_policy.h"
#include "disk_cache/pinned_bytes.h"

namespace feedline {

/// What the index knows of one data file.
struct FileUsage {
  std::uint64_t records = 0;     ///< How many refer to it. With none, the next recount removes the file.
  std::uint64_t disk_bytes = 0;  ///< Added up as the file is written, so that a write needs no `fstat`.

  bool operator==(const FileUsage&) const = default;
};

/// One shard's records, and the sums over them that a start would otherwise have to scan for. Any thread may
/// call the `find` and `for_each` methods, and the const ones. The caller must serialize all other calls.
///
/// Lost rows leave the sums wrong. They are then recounted from the records, in steps between which the index
/// may change. Until the recount is done, no pack is removed because its reference count is zero.
class CacheIndex {
 public:
  using Visitor = std::function<bool(const std::string& key, const CacheRecord& record)>;

  struct NewChunk {
    std::uint64_t number;
    Checksums checksums;
  };

  /// What has been written to a record's file.
  struct Written {
    std::span<const NewChunk> chunks;
    std::uint64_t disk_bytes;
  };

  /// Tells `eviction_policy` the shard's share of each eviction unit, in `load_units` and at every change.
  CacheIndex(std::unique_ptr<Database> database, EvictionPolicy& eviction_policy, ShardId shard);

  /// Tells the eviction policy of some more of the stored units.
  void load_units();
  [[nodiscard]] bool has_loaded_units() const { return has_loaded_units_; }

  std::optional<CacheRecord> find(const std::string& key);
  std::optional<Checksums> find_chunk(FileId file, std::uint64_t chunk);
  std::optional<FileUsage> find_file(FileId file);
  std::vector<FileId> find_files_in(Subfolder subfolder);
  std::vector<Subfolder> find_subfolders();
  void for_each(const std::string& prefix, const Visitor& visit);
  bool has_records(const std::string& prefix);

  /// Replaces `old`, which must be what `find` returns, and updates all sums in the same transaction. If the
  /// old record was the last to refer to its file, this returns the file's disk space, which no longer
  /// counts.
  std::optional<std::uint64_t> replace(const std::string& key, const std::optional<CacheRecord>& old,
                                       const std::optional<CacheRecord>& record, const Written& written = {});

  /// Sets a file's disk space. For a file that has no row, it also schedules a recount.
  void set_disk_bytes(FileId file, std::uint64_t bytes);

  /// The state in which a large object's file was found intact, or "". Dropping a chunk erases it.
  std::string find_verified(FileId file);
  void set_verified(FileId file, std::string state);

  /// Removes chunks of a large object, and updates the sums in the same transaction. Returns the updated
  /// record.
  CacheRecord drop_chunks(const std::string& key, const CacheRecord& old,
                          std::span<const std::uint64_t> chunks);

  /// Extra rows that a cluster attaches to a record: which chunk groups are copies, and how many replicas the
  /// object has. Tags are erased when the record's bytes are.
  enum class ClusterTag : char { copies = 'L', replicas = 'K' };
  std::string find_tag(ClusterTag kind, const std::string& key);
  void set_tag(ClusterTag kind, const std::string& key, std::string text);  ///< Empty text erases it.
  void for_each_tag(ClusterTag kind, const std::string& prefix, const Database::Visitor& visit);

  /// Erases the sum of an eviction unit that turned out to have no records.
  void erase_unit(const std::string& unit);

  /// Schedules a recount, which drops the records of this file.
  void on_missing_file(FileId file);
  [[nodiscard]] bool needs_recount() const { return has_suspect_sums_ || database_->has_new_losses(); }

  /// Recounts the next batch of records. The last step corrects the sums, and returns the disk space of each
  /// file that no record refers to, which no longer counts.
  std::optional<std::map<FileId, std::uint64_t>> recount_step();

  [[nodiscard]] std::uint64_t pinned_bytes() const { return pins_.total(); }

  /// The disk space of the data files and of the index itself.
  [[nodiscard]] std::uint64_t disk_bytes() const { return data_bytes_ + database_->disk_bytes(); }

  /// Counts the changes that have taken bytes from a record. Any thread may call it.
  [[nodiscard]] std::uint64_t removals() const { return removals_; }
  [[nodiscard]] Database& database() const { return *database_; }

 private:
  using Changes = std::vector<Database::RowChange>;

  struct Totals {
    std::uint64_t file_bytes;
    std::uint64_t cached_bytes;
  };

  /// A recount in progress: the sums over the records before `next_key`.
  struct Recount {
    std::uint64_t losses = 0;  ///< The database's count at the start. Another loss restarts the recount.
    std::string next_key;
    std::map<FileId, std::uint64_t> records_by_file;
    std::map<std::string, std::uint64_t> bytes_by_unit;
    std::map<WallTime, std::uint64_t> pins;
  };

  /// The record as the data files and the chunk rows show it to be.
  std::optional<CacheRecord> corrected(CacheRecord record);
  void add_to_recount(const std::string& key, const std::optional<CacheRecord>& record, bool add);
  std::map<FileId, std::uint64_t> finish_recount();
  std::map<FileId, std::uint64_t> correct_file_rows(std::map<FileId, std::uint64_t> records_by_file,
                                                    Changes& changes);

  /// Applies the changes, with the totals that they lead to.
  void apply(Changes changes);
  void add_to_file(const CacheRecord& record, bool is_new_record, std::uint64_t disk_bytes, Changes& changes);
  std::optional<std::uint64_t> release_file(const CacheRecord& record, Changes& changes);
  void erase_file_rows(FileId file, Changes& changes);
  void update_sums(const std::string& key, const std::optional<CacheRecord>& old,
                   const std::optional<CacheRecord>& record, Changes& changes);
  void add_to_unit(std::string_view unit, std::uint64_t difference, Changes& changes);
  void add_to_pins(WallTime until, std::uint64_t difference, Changes& changes);

  const std::unique_ptr<Database> database_;
  EvictionPolicy& eviction_policy_;
  const ShardId shard_;
  Totals totals_{};
  std::atomic<std::uint64_t> data_bytes_ = 0;
  PinnedBytes pins_;
  std::atomic<std::uint64_t> removals_ = 0;
  std::string next_unit_row_;
  std::atomic<bool> has_loaded_units_ = false;
  std::atomic<bool> has_suspect_sums_ = false;
  std::set<FileId> missing_files_;
  std::optional<Recount> recount_;
};

}  // namespace feedline
