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

namespace feedline {

/// The disk cache's records, and the sums over them that a start would otherwise have to scan for. Any thread
/// may call the `find` and `for_each` methods. The caller must serialize all other calls.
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

  /// Tells `eviction_policy` the size of each eviction unit, now and at every change.
  CacheIndex(std::unique_ptr<Database> database, EvictionPolicy& eviction_policy);

  std::optional<CacheRecord> find(const std::string& key);
  std::optional<Checksums> find_chunk(FileId file, std::uint64_t chunk);
  void for_each(const std::string& prefix, const Visitor& visit);

  /// Replaces `old`, which must be what `find` returns, and updates all sums in the same transaction. Returns
  /// whether the old record was the last to refer to its file.
  bool replace(const std::string& key, const std::optional<CacheRecord>& old,
               const std::optional<CacheRecord>& record, std::span<const NewChunk> chunks = {});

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

  void erase_chunks_of(FileId file);

  /// Schedules a recount unless `present` is exactly the set of files that the index refers to.
  void check_files(const std::set<FileId>& present);
  [[nodiscard]] bool needs_recount() const { return has_suspect_sums_ || database_->has_new_losses(); }

  /// Recounts the next batch of records. The last step corrects the sums, and returns the files that records
  /// refer to.
  std::optional<std::set<FileId>> recount_step(const std::function<bool(FileId)>& has_file);

  [[nodiscard]] std::uint64_t pinned_bytes() const;

  /// Counts the changes that have taken bytes from a record. Any thread may call it.
  [[nodiscard]] std::uint64_t removals() const { return removals_; }
  [[nodiscard]] Database& database() const { return *database_; }

 private:
  using Changes = std::vector<Database::RowChange>;

  /// A recount in progress: the sums over the records before `next_key`.
  struct Recount {
    std::uint64_t losses = 0;  ///< The database's count at the start. Another loss restarts the recount.
    std::string next_key;
    std::map<FileId, std::uint64_t> records_by_file;
    std::map<std::string, std::uint64_t> bytes_by_unit;
    std::map<WallTime, std::uint64_t> pins;
  };

  /// The record as the data files and the chunk rows show it to be.
  std::optional<CacheRecord> corrected(CacheRecord record, const std::function<bool(FileId)>& has_file);
  void add_to_recount(const std::string& key, const std::optional<CacheRecord>& record, bool add);
  std::set<FileId> finish_recount();

  bool release_file(const CacheRecord& record, Changes& changes);
  void erase_chunks(FileId file, Changes& changes);
  void update_sums(const std::string& key, const std::optional<CacheRecord>& old,
                   const std::optional<CacheRecord>& record, Changes& changes);
  std::uint64_t add_to_row(const std::string& row, std::uint64_t difference, Changes& changes);
  void add_to_unit(std::string_view unit, std::uint64_t difference, Changes& changes);
  void add_to_pins(const std::optional<CacheRecord>& record, bool add, Changes& changes);

  const std::unique_ptr<Database> database_;
  EvictionPolicy& eviction_policy_;
  std::map<WallTime, std::uint64_t> pins_;  // Bytes, by the time until which they are pinned.
  std::atomic<std::uint64_t> removals_ = 0;
  bool has_suspect_sums_ = false;
  std::optional<Recount> recount_;
};

}  // namespace feedline
