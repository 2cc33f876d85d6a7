// A file that holds written bytes until the source has them.
//
// Each run of bytes gets a checksum as it is written, and each read verifies the runs that it touches. The
// journal stores the checksums, so a fault of the disk is an error and never reaches the source.

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/units.h"
#include "os/fd.h"

namespace feedline::writing {

class StagingArea;

struct ChecksummedRange {
  /// The longest that a write makes is a write that lies in the journal.
  static constexpr std::uint32_t kMaxBytes = kMiB;

  static ChecksummedRange of(std::uint64_t position, std::string_view bytes);
  [[nodiscard]] std::uint64_t end() const { return position + length; }

  std::uint64_t position = 0;
  std::uint32_t length = 0;
  std::uint32_t checksum = 0;  ///< CRC-32C.
};

using ChecksummedRanges = std::vector<ChecksummedRange>;

/// When the last reference goes, the file becomes garbage. Thread-safe, with one writer at a time.
class StagingFile {
 public:
  using SharedFd = std::shared_ptr<const Fd>;

  StagingFile(StagingArea& staging, std::uint64_t id);
  StagingFile(StagingFile&&) = delete;
  ~StagingFile();

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] std::string path() const;

  /// It is open only while someone holds the result, since there may be more blobs than descriptors.
  Result<SharedFd> open(int flags = 0);

  /// Fails unless every byte is as it was written.
  Result<> read(const Fd& file, std::uint64_t position, std::span<char> out);

  /// Splits the ranges that a write from `start` to `end` would cover only in part, and returns the new ones.
  /// Once those are in the journal, a kill during the write can't damage the bytes on either side of it.
  Result<ChecksummedRanges> prepare_write(const Fd& file, std::uint64_t start, std::uint64_t end);

  /// Returns the new ranges. After a failure, the bytes at that place can't be read.
  Result<ChecksummedRanges> write(const Fd& file, std::uint64_t position, std::string_view bytes);

  /// Replaces the ranges that it overlaps.
  void add_range(const ChecksummedRange& range);
  [[nodiscard]] ChecksummedRanges ranges_within(std::uint64_t start, std::uint64_t end) const;

  /// Format 1 of the journal had no checksums, so the bytes that it names are read as they are.
  void set_unchecked() { is_unchecked_ = true; }
  [[nodiscard]] bool is_unchecked() const { return is_unchecked_; }

  /// Counts the space that it takes now.
  void update_disk_usage(const Fd& file);

  /// The store has a link to it, and counts its space from now on.
  void transfer_to_cache();

 private:
  Result<> read_checked(const Fd& file, std::uint64_t position, std::span<char> out) const;
  void erase_ranges(std::uint64_t start, std::uint64_t end);  // Needs mutex_.

  StagingArea& staging_;
  const std::uint64_t id_;
  std::atomic<std::uint64_t> disk_bytes_;
  std::atomic<bool> is_unchecked_ = false;

  std::mutex write_mutex_;  // Held while the bytes and their checksums may disagree. Taken before mutex_.
  mutable std::mutex mutex_;
  std::weak_ptr<const Fd> fd_;                        // Guarded by mutex_.
  std::map<std::uint64_t, ChecksummedRange> ranges_;  // Guarded by mutex_. By their ends.
};

}  // namespace feedline::writing
