// This folder holds `Database`, an ordered map of byte strings in an SQLite file. It is for state that can be
// fetched again, such as the disk cache's index and the stored listings.
//
// Changes are visible at once and reach the disk in batches, so no read waits for a commit. Reads of
// the file go through several connections, and hold no lock that other calls need. A kill loses the
// most recent changes, and never part of one `apply`. Every value carries a checksum that also covers its
// key.
//
// No call fails, and a fault costs only the rows that it touched. A row with one flipped bit is corrected,
// and one with worse damage is missing. A damaged file is rebuilt from its intact rows. Changes that can't be
// committed wait in memory, up to a limit. `losses` shows that rows have gone, so that the owner can correct
// whatever it has derived from them.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/result.h"
#include "base/thread_group.h"
#include "base/units.h"
#include "database/sqlite_readers.h"
#include "os/disk_io.h"

namespace feedline {

/// Thread-safe. One process at a time may have the file open.
class Database {
 public:
  struct Options {
    std::string path;
    std::uint32_t format = 1;     ///< A file of another format is refused, and left as it is.
    std::uint64_t log_limit = 0;  ///< SQLite's WAL file is checkpointed and truncated beyond this size.
    bool large_values = false;    ///< Stores values apart from keys, which is faster above a kilobyte.
    DiskIo* disk = &system_disk_io();

    /// A file of this or a later format below `format` is accepted too, and gets `format` with the next
    /// commit. Its rows stay as they are.
    std::optional<std::uint32_t> oldest_format;

    /// A file of up to this size is checked whole when it is opened, which takes about 10 ms for each MiB.
    std::uint64_t max_checked_bytes = 4 * kMiB;
  };

  /// A key and its new value, or no value to erase it. Keys must not be empty or start with byte 0xFF.
  using RowChange = std::pair<std::string, std::optional<std::string>>;

  /// Returns whether to go on.
  using Visitor = std::function<bool(const std::string& key, const std::string& value)>;

  static Result<std::unique_ptr<Database>> open(Options options);
  Database(Database&&) = delete;
  ~Database();

  std::optional<std::string> get(const std::string& key);
  void put(std::string key, std::string value) { apply({{std::move(key), std::move(value)}}); }
  void erase(std::string key) { apply({{std::move(key), std::nullopt}}); }
  void apply(std::vector<RowChange> changes);

  /// Visits the keys that start with `prefix` and are not below `from`, in order. The visitor may use the
  /// database.
  void for_each(const std::string& prefix, const Visitor& visit, std::string from = "");

  /// Commits the pending changes. If the disk fails, they stay pending.
  void flush();

  /// False while the file waits to be rebuilt, or many changes wait for a failing disk. The caller should
  /// then add no optional rows. A small file is rebuilt during this call.
  bool is_healthy();

  /// The disk space of the database's files, plus the size of the pending changes.
  [[nodiscard]] std::uint64_t disk_bytes() const { return file_bytes_ + pending_bytes_; }

  /// Grows whenever a row or a change is lost, or a read may have missed a row.
  [[nodiscard]] std::uint64_t losses() const { return losses_; }

  /// Whether there are losses beyond those that were acknowledged, also from before the file was opened.
  [[nodiscard]] bool has_new_losses() const { return losses_ != acknowledged_losses_; }
  void acknowledge_losses(std::uint64_t losses) { acknowledged_losses_ = losses; }

 private:
  using RowChanges = std::map<std::string, std::optional<std::string>, std::less<>>;

  /// Rows are cached because a fetch reads the same row several times, and every read of a large file reads
  /// that file's row.
  static constexpr std::size_t kRowCacheSlots = 4096;

  explicit Database(Options options);

  Result<> start();
  void flush_and_scrub();
  bool scrub();
  void write_out();
  void measure_files();
  [[nodiscard]] bool is_small() const;

  /// Logs a failed result, and marks the file as damaged unless the error is transient.
  void record_error(const Result<>& result);

  Result<> connect() FL_REQUIRES(write_mutex_);
  Result<> rebuild() FL_REQUIRES(write_mutex_);
  Result<> commit_pending() FL_REQUIRES(write_mutex_);
  Result<> commit(const RowChanges& changes) FL_REQUIRES(write_mutex_);
  Result<> truncate_log() FL_REQUIRES(write_mutex_);

  void add_pending(std::string key, std::optional<std::string> value) FL_REQUIRES(mutex_);
  void drop_pending() FL_REQUIRES(mutex_);

  /// The change of the key that the file may not have yet, or null.
  const std::optional<std::string>* find_change(std::string_view key) const FL_REQUIRES(mutex_);
  void read(const SqliteReaders::Lease& reader, const char* sql,
            std::initializer_list<std::string_view> parameters, const Sqlite::RowVisitor& visit);

  /// Corrects or drops a row whose checksum is wrong, and returns its value.
  std::optional<std::string> repair_row(const std::string& key, std::string_view stored) FL_EXCLUDES(mutex_);

  /// Reads the first rows in [`from`, `end`), with their pending changes. If more may follow, `end` is
  /// lowered to just past the last row that was read from the file.
  RowChanges read_page(const std::string& from, std::string& end) FL_EXCLUDES(mutex_);

  /// The row cache is direct-mapped, so a key has exactly one slot.
  static std::size_t row_cache_slot(std::string_view key);

  const Options options_;
  std::atomic<bool> damaged_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<Instant> retry_at_;  // Set while the last attempt to write has failed.
  std::atomic<std::uint64_t> losses_ = 0;
  std::atomic<std::uint64_t> acknowledged_losses_ = 0;
  std::atomic<std::uint64_t> file_bytes_ = 0;
  std::atomic<std::uint64_t> pending_bytes_ = 0;  // Of pending_ and committing_.

  Mutex write_mutex_;  // Taken before mutex_.
  std::optional<Sqlite> writer_ FL_GUARDED_BY(write_mutex_);
  bool has_loss_row_ FL_GUARDED_BY(write_mutex_) = false;

  // A lease is taken after write_mutex_ and before mutex_. A commit ends all snapshots before it clears
  // committing_. So while a lease is held, its snapshot, committing_ and pending_ together are up to date.
  SqliteReaders readers_;
  std::string scrubbed_up_to_;  // Used by `start`, and then only by flusher_.

  Mutex mutex_;  // Never held during I/O.
  RowChanges pending_ FL_GUARDED_BY(mutex_);
  RowChanges committing_;  // Changed under both locks and read under either, which no annotation can say.
  // Recently read rows, as the file has them.
  std::vector<RowChange> row_cache_ FL_GUARDED_BY(mutex_) = std::vector<RowChange>(kRowCacheSlots);

  std::optional<PeriodicTask> flusher_;
};

}  // namespace feedline
