// A local file that holds written bytes until the source has them.
//
// Each range of bytes gets a checksum as it is written, and each read verifies the ranges that it touches.
// The journal stores the checksums, so a fault of the disk is an error and never reaches the source.
//
// When the cache is full, ranges are spilled: they move to hidden objects of the source, and their disk space
// is freed. A byte is local if it has a checksum, so a later write takes precedence over a spilled range.

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "base/async_mutex.h"
#include "base/units.h"
#include "core/object.h"
#include "os/fd.h"

namespace feedline::writing {

class StagingArea;

struct ChecksummedRange {
  /// The longest range is that of a write which lies in the journal.
  static constexpr std::uint32_t kMaxBytes = kMiB;

  static ChecksummedRange of(std::uint64_t position, std::string_view bytes);
  [[nodiscard]] std::uint64_t end() const { return position + length; }

  std::uint64_t position = 0;
  std::uint32_t length = 0;
  std::uint32_t checksum = 0;  ///< CRC-32C.
};

using ChecksummedRanges = std::vector<ChecksummedRange>;

/// An object that holds the bytes of a staging file from `position` on. It has no origin.
struct SpilledRange {
  std::uint64_t position = 0;
  Object object;

  [[nodiscard]] std::uint64_t end() const { return position + object.size; }
};

/// A run of a staging file's bytes that all lie in one place, or that were never written.
struct StagedRun {
  std::uint64_t position = 0;
  std::uint64_t length = 0;
  bool is_local = false;
  std::optional<SpilledRange> spilled;
};

/// When the last reference is dropped, the file becomes garbage of its StagingArea. Thread-safe, with one
/// writer at a time.
class StagingFile {
 public:
  using SharedFd = std::shared_ptr<const Fd>;

  StagingFile(StagingArea& staging, std::uint64_t id);
  StagingFile(StagingFile&&) = delete;
  ~StagingFile();

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] std::string path() const;

  /// The file is open only while someone holds the result, since there may be more staging files than
  /// descriptors.
  Result<SharedFd> open(int flags = 0);

  /// Reads local bytes, and fails unless each is as it was written. It fails as `stale` if some were spilled.
  Result<> read(const Fd& file, std::uint64_t position, std::span<char> out);

  /// Splits the ranges that a write from `start` to `end` would cover only in part, and returns the new
  /// ranges. Once those are in the journal, a kill during the write can't damage the bytes on either side of
  /// it.
  Result<ChecksummedRanges> prepare_write(const Fd& file, std::uint64_t start, std::uint64_t end);

  /// Returns the new ranges. After a failure, the bytes at that position can't be read.
  Result<ChecksummedRanges> write(const Fd& file, std::uint64_t position, std::string_view bytes);

  /// The new range replaces the ranges that it overlaps.
  void add_range(const ChecksummedRange& range);
  [[nodiscard]] ChecksummedRanges ranges_within(std::uint64_t start, std::uint64_t end) const;

  /// Where the bytes from `start` to `end` lie, in order and with no gap.
  [[nodiscard]] std::vector<StagedRun> locate(std::uint64_t start, std::uint64_t end) const;

  /// The first local byte at or after `position`.
  [[nodiscard]] std::optional<std::uint64_t> next_local(std::uint64_t position) const;

  // A spill takes these steps in this order. Its bounds must not split a checksummed range.

  /// Returns false if a spill from `start` is under way already.
  bool begin_spill(std::uint64_t start, std::uint64_t end);

  /// Returns false if the range has been written since `begin_spill`.
  bool end_spill(std::uint64_t start);

  /// The new range replaces the spilled ranges that it overlaps.
  void add_spilled(const SpilledRange& range);
  void drop_ranges(std::uint64_t start, std::uint64_t end);

  /// Frees the disk space of the bytes in the range that are not local.
  Result<> free_spilled(std::uint64_t start, std::uint64_t end);

  [[nodiscard]] std::vector<SpilledRange> spilled_ranges() const;
  [[nodiscard]] bool has_spilled() const;

  /// Is held from the start of a write or of the end of a spill until its rows are recorded, so that the
  /// journal has them in their real order. It is taken before the state lock.
  AsyncMutex& change_mutex() { return change_mutex_; }

  /// Format 1 of the journal had no checksums, so the files that it names are read without verification.
  void set_unchecked() { is_unchecked_ = true; }
  [[nodiscard]] bool is_unchecked() const { return is_unchecked_; }

  /// Whether a read has found the file missing, or different from what was written.
  [[nodiscard]] bool is_damaged() const { return is_damaged_; }

  void update_disk_usage(const Fd& file);

  /// The disk cache has a link to the file, and counts its space from here on.
  void transfer_to_cache();

  // The state lock guards these.

  /// The prefix of the spilled objects, which are deleted once the last copy of this pointer is gone.
  std::shared_ptr<const std::string> spill_folder;

  /// A commit counts on these bytes to outlive a power cut.
  bool is_durable = false;

 private:
  struct Spill {
    std::uint64_t end = 0;
    bool is_outdated = false;
  };

  Result<> read_checked(const Fd& file, std::uint64_t position, std::span<char> out) const;
  void erase_ranges(std::uint64_t start, std::uint64_t end) FL_REQUIRES(mutex_);

  StagingArea& staging_;
  const std::uint64_t id_;
  std::atomic<std::uint64_t> disk_bytes_;
  std::atomic<bool> is_unchecked_ = false;
  std::atomic<bool> is_damaged_ = false;

  AsyncMutex change_mutex_;
  AsyncMutex write_mutex_;  // Held while the bytes and their checksums may disagree. Taken before mutex_.
  mutable Mutex mutex_;
  std::weak_ptr<const Fd> fd_ FL_GUARDED_BY(mutex_);
  std::map<std::uint64_t, ChecksummedRange> ranges_ FL_GUARDED_BY(mutex_);  // By their ends.
  std::map<std::uint64_t, SpilledRange> spilled_ FL_GUARDED_BY(mutex_);     // By their ends.
  std::map<std::uint64_t, Spill> spills_ FL_GUARDED_BY(mutex_);  // Those under way, by their starts.
};

}  // namespace feedline::writing
