// A local file that holds written bytes until the source has them.
//
// Each range of bytes gets a checksum as it is written, and each read verifies the ranges that it touches.
// The journal stores the checksums, so a fault of the disk is an error and never reaches the source.

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "base/async_mutex.h"
#include "base/units.h"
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

  /// Fails unless every byte is as it was written.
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

  /// Format 1 of the journal had no checksums, so the files that it names are read without verification.
  void set_unchecked() { is_unchecked_ = true; }
  [[nodiscard]] bool is_unchecked() const { return is_unchecked_; }

  /// Whether a read has found the file missing, or different from what was written.
  [[nodiscard]] bool is_damaged() const { return is_damaged_; }

  void update_disk_usage(const Fd& file);

  /// The disk cache has a link to the file, and counts its space from here on.
  void transfer_to_cache();

 private:
  Result<> read_checked(const Fd& file, std::uint64_t position, std::span<char> out) const;
  void erase_ranges(std::uint64_t start, std::uint64_t end) FL_REQUIRES(mutex_);

  StagingArea& staging_;
  const std::uint64_t id_;
  std::atomic<std::uint64_t> disk_bytes_;
  std::atomic<bool> is_unchecked_ = false;
  std::atomic<bool> is_damaged_ = false;

  AsyncMutex write_mutex_;  // Held while the bytes and their checksums may disagree. Taken before mutex_.
  mutable Mutex mutex_;
  std::weak_ptr<const Fd> fd_ FL_GUARDED_BY(mutex_);
  std::map<std::uint64_t, ChecksummedRange> ranges_ FL_GUARDED_BY(mutex_);  // By their ends.
};

}  // namespace feedline::writing
