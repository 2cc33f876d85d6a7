// The write-ahead log. Each record counts whole or not at all. docs/disk-formats.md has the layout.
//
// An append survives the death of the process, and after `sync` that of the machine. A record can carry a few
// written bytes too, so that a small file costs no inode and a single sync of the disk. The first record of a
// segment holds the whole state, and older segments stay only for their written bytes.

#pragma once

#include <functional>

#include "write/staging/staging_area.h"

namespace feedline::writing {

/// One `sync` may run beside one `reserve` or `append`, and `is_reserved` at any time. The caller makes sure
/// that no other calls overlap.
class Journal {
 public:
  static constexpr std::uint32_t kFormat = 3;

  using ApplyRows = std::function<Result<>(std::string_view rows, std::uint32_t format)>;

  struct DataLocation {
    std::shared_ptr<StagingFile> segment;
    std::uint64_t position = 0;
  };

  enum class ReplayResult : std::uint8_t {
    intact,   ///< Except perhaps for its last records, which were never synced.
    damaged,  ///< Records that had been synced are lost.
  };

  Journal(StagingArea& staging, std::uint64_t segment_bytes)
      : staging_(staging), segment_bytes_(segment_bytes) {}

  /// Calls `apply` with the rows of each record. `start_segment` must follow.
  Result<ReplayResult> replay(const ApplyRows& apply);

  /// Begins a segment with rows that hold the whole state, and syncs it.
  Result<> start_segment(std::string_view rows);
  [[nodiscard]] bool is_segment_full() const { return end_ > limit_; }

  /// Sets disk space aside for `bytes` and for the rows of a few requests. A request that calls it before it
  /// changes anything can then be recorded on a full disk, even if all that it has to record is a failure.
  Result<> reserve(std::uint64_t bytes = 0);

  /// Whether `reserve` for no bytes would have nothing to do.
  [[nodiscard]] bool is_reserved() const;

  /// Where the bytes of the next record will lie.
  [[nodiscard]] DataLocation next_data_location() const;
  Result<> append(std::string_view rows, std::string_view bytes = "");

  /// After a failure, the next call writes the same records again.
  Result<> sync();

 private:
  Result<> preallocate(std::uint64_t end);
  Result<> rewrite_unsynced();

  StagingArea& staging_;
  const std::uint64_t segment_bytes_;
  std::shared_ptr<StagingFile> segment_;
  std::uint64_t limit_ = 0;
  std::atomic<std::uint64_t> preallocated_ = 0;
  std::atomic<std::uint64_t> end_ = 0;
  std::atomic<std::uint64_t> synced_ = 0;
  StagingFile::SharedFd file_;
  bool must_rewrite_ = false;

  Mutex mutex_;
  std::string unsynced_ FL_GUARDED_BY(mutex_);  // The bytes from synced_ to end_.
};

}  // namespace feedline::writing
