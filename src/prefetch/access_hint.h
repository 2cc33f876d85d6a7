// An access hint is a list of the reads that a job is about to make, in their order. It may grow while the
// job runs. Each read is looked up, and then fetched as soon as the hint's window has room for it.
//
// While the disk cache has room, the bytes go there and stay. Otherwise they wait in the HintBuffer until
// they have been read. So a dataset of any size streams through, and the part that is cached stays for the
// next epoch.
#pragma once

#include <map>
#include <set>
#include <unordered_set>

#include "metadata/catalog.h"
#include "read/fetcher.h"

namespace feedline {

struct HintedRead {
  std::string path;  ///< Relative to the hint's root. If it ends in a slash, that folder is listed.
  ByteRange range;   ///< It may reach past the file's end. If it is empty, the path is only looked up.
  std::uint64_t position = 0;  ///< Its place in the job's order, which the reads of one batch may share.
  std::uint32_t token = 0;     ///< Unless it is 0, `take_progress` returns it once the read would not wait.
};

/// Thread-safe. Make it with `std::make_shared`, and close it before what its context names is destroyed.
class AccessHint : public std::enable_shared_from_this<AccessHint> {
 public:
  struct Context {
    std::string origin;
    std::string root;  ///< The prefix to which the paths are relative.
    Catalog& catalog;
    Fetcher& fetcher;
    Scheduler& scheduler;
  };

  /// What is known of a job that gives a hint.
  enum class Kind : std::uint8_t {
    /// Its files. The job doesn't say where it is, so that is inferred from its reads.
    list,
    /// Its files and its position.
    files,
    /// Its position, and all that it reads of its files. So those get no readahead.
    ranges,
  };

  /// What a hint says of an object that is being read.
  enum class Coverage : std::uint8_t { none, file, all_reads };

  struct Progress {
    std::size_t waiting = 0;  ///< The reads that wait for a lookup, or for room in the window.
    std::vector<std::uint32_t> tokens;
  };

  /// `active_hints` counts the machine's hints that have reads. They share the HintBuffer equally.
  AccessHint(Context context, Kind kind, std::atomic<std::size_t>& active_hints);

  [[nodiscard]] bool belongs_to(const Fetcher& fetcher) const { return &context_.fetcher == &fetcher; }

  /// Reads past the limit of the hint are taken as fetched.
  void add(std::vector<HintedRead> reads);

  /// Drops the reads before `position`, which the job has made or skipped.
  void pass(std::uint64_t position);
  Coverage record_read(const Object& object, ByteRange range);

  Progress take_progress(std::size_t max_tokens);

  /// The position of the first read that the job has not passed, if there is one.
  std::optional<std::uint64_t> first_position();

  /// Grows with each read of the job that was announced.
  [[nodiscard]] std::uint64_t reads_seen() const { return reads_seen_; }

  /// Drops all reads, and starts no more jobs.
  void close();

 private:
  enum class Stage : std::uint8_t { unresolved, resolved, in_window, dropped };

  /// A hinted read, or a part of it that one request fetches. mutex_ guards it.
  struct Entry {
    HintedRead read;
    std::uint64_t number = 0;  // Orders the entries of one position.
    std::uint64_t key_hash = 0;
    Stage stage = Stage::unresolved;
    std::shared_ptr<const Object> object;
    AnnouncedObjects::AnnouncementPtr announcement;
    std::shared_ptr<std::size_t>
        unfinished_parts;  // Shared by a read's parts. Null once this one has finished.
    std::uint64_t bytes_read = 0;
    std::uint64_t buffered_bytes = 0;  // That are in the HintBuffer, or may end up there.
    bool was_fetched = false;
    Fetcher::Pieces pieces;
  };
  using EntryPtr = std::shared_ptr<Entry>;

  struct InJobOrder {
    bool operator()(const EntryPtr& left, const EntryPtr& right) const {
      return std::pair(left->read.position, left->number) < std::pair(right->read.position, right->number);
    }
  };
  using Entries = std::set<EntryPtr, InJobOrder>;

  void insert(const EntryPtr& entry) FL_REQUIRES(mutex_);
  void drop(const EntryPtr& entry) FL_REQUIRES(mutex_);
  void finish(Entry& entry) FL_REQUIRES(mutex_);
  void pass_locked(std::uint64_t position) FL_REQUIRES(mutex_);
  void infer_position(std::uint64_t position_read) FL_REQUIRES(mutex_);

  // These are in access_hint_jobs.cpp.
  void start_lookups() FL_REQUIRES(mutex_);
  void run_lookups();
  std::optional<Object> look_up(const std::string& path);
  void resolve(const EntryPtr& entry, const Object& object, bool is_cached) FL_REQUIRES(mutex_);
  void start_fetches() FL_REQUIRES(mutex_);
  [[nodiscard]] bool has_room_for(const Entry& entry) const FL_REQUIRES(mutex_);
  void run_fetch(const EntryPtr& entry);

  /// The reads of a list's job may come from this many workers, each at a position of its own.
  static constexpr std::size_t kRecentReads = 64;

  const Context context_;
  const Kind kind_;
  std::atomic<std::size_t>& active_hints_;
  std::atomic<std::uint64_t> reads_seen_ = 0;

  Mutex mutex_;
  bool is_closed_ FL_GUARDED_BY(mutex_) = false;
  std::uint64_t passed_ FL_GUARDED_BY(mutex_) = 0;
  std::uint64_t next_number_ FL_GUARDED_BY(mutex_) = 0;
  Entries entries_ FL_GUARDED_BY(mutex_);
  Entries unresolved_ FL_GUARDED_BY(mutex_);  // That no job has taken yet.
  Entries resolved_ FL_GUARDED_BY(mutex_);
  std::unordered_map<std::uint64_t, Entries> entries_by_key_ FL_GUARDED_BY(mutex_);
  std::vector<std::uint32_t> finished_tokens_ FL_GUARDED_BY(mutex_);
  std::array<std::uint64_t, kRecentReads> recent_positions_ FL_GUARDED_BY(mutex_){};

  std::optional<std::string> common_folder_ FL_GUARDED_BY(mutex_);  // Of all paths so far.
  std::unordered_set<std::uint64_t> known_folders_ FL_GUARDED_BY(mutex_);
  std::unordered_set<std::uint64_t> large_files_ FL_GUARDED_BY(mutex_);  // Hashes of the keys so far.

  std::size_t lookup_jobs_ FL_GUARDED_BY(mutex_) = 0;
  std::size_t chunk_fills_ FL_GUARDED_BY(mutex_) = 0;  // Running fetches that may take more than their range.
  std::uint64_t window_bytes_ FL_GUARDED_BY(mutex_) = 0;
  std::uint64_t buffered_bytes_ FL_GUARDED_BY(mutex_) = 0;
  std::uint64_t furthest_fetch_ FL_GUARDED_BY(mutex_) = 0;  // A position.
  std::size_t unread_fetches_ FL_GUARDED_BY(mutex_) = 0;    // That the job has passed since its last read.
};

}  // namespace feedline
