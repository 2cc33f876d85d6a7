#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>

#include "base/lru.h"
#include "base/mutex.h"
#include "os/disk_io.h"

namespace feedline {

/// Random, so that a stale reference never finds a newer file. 0 is no file.
using FileId = std::uint64_t;

/// Changes whenever anything writes to the file. It begins with its size, as a u64.
std::string change_stamp_of(const Fd& file);

/// The files that hold cached bytes, and the space that the file system says they take. Thread-safe.
class DataFolder {
 public:
  using SharedFd = std::shared_ptr<const Fd>;

  struct FileRange {
    FileId file;
    std::uint64_t offset;
    std::uint64_t length;
  };

  /// Counts the files that are there.
  DataFolder(std::string path, DiskIo& disk);

  std::set<FileId> ids();

  Result<FileId> create();

  /// Gives a file of the same file system a name here, and then this size.
  Result<FileId> link(const std::string& path, std::uint64_t size);
  [[nodiscard]] std::string path_of(FileId id) const;

  Result<SharedFd> open(FileId id);
  bool has(FileId id);
  Result<> write(FileId id, std::string_view bytes, std::uint64_t offset);

  /// Frees a range, which then reads as zeros. Never for a file that the kernel may be reading.
  void punch_hole(FileId id, std::uint64_t offset, std::uint64_t length);

  /// Starts writing a range to the disk, which its pages must reach before they can be given up.
  void start_writeback(const FileRange& range);

  /// Gives up the memory that a range takes in the kernel's cache. Pages that were just freed are several
  /// times cheaper to fill than those which a virtual machine has to get from its host.
  void drop_page_cache(const FileRange& range);

  /// The disk gets the space back when the result is destroyed, which takes a while for a large file.
  SharedFd remove(FileId id);

  [[nodiscard]] std::uint64_t disk_bytes() const { return disk_bytes_; }

 private:
  void update_disk_usage(FileId id, const Fd& file);

  const std::string path_;
  DiskIo& disk_;
  std::atomic<std::uint64_t> disk_bytes_ = 0;

  // The kernel lets one thread at a time write to a file, and has the others spin. Here they sleep.
  std::array<Mutex, 64> write_mutexes_;

  Mutex mutex_;
  std::deque<FileRange> pending_page_drops_;         // Guarded by mutex_.
  std::unordered_map<FileId, std::uint64_t> sizes_;  // Guarded by mutex_.
  Lru<SharedFd> open_files_;                         // Guarded by mutex_.
};

}  // namespace feedline
