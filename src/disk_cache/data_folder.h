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

/// Names a data file. IDs are random, so that a stale reference never finds a newer file. 0 means no file.
using FileId = std::uint64_t;

/// Returns the file's size, as a u64, followed by its ctime. The stamp changes whenever anything writes to
/// the file.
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

  /// Scans the folder, and adds up the disk usage of its files.
  DataFolder(std::string path, DiskIo& disk);

  std::set<FileId> ids();

  Result<FileId> create();

  /// Truncates the file at `path` to `size`, and hard-links it into this folder. It must be on the same file
  /// system.
  Result<FileId> link(const std::string& path, std::uint64_t size);
  [[nodiscard]] std::string path_of(FileId id) const;

  Result<SharedFd> open(FileId id);
  bool has(FileId id);
  Result<> write(FileId id, std::string_view bytes, std::uint64_t offset);

  /// Frees a range, which then reads as zeros. Never call it for a file that the kernel may be reading.
  void punch_hole(FileId id, std::uint64_t offset, std::uint64_t length);

  /// Starts writing a range to the disk. The kernel can drop only pages that have been written.
  void start_writeback(const FileRange& range);

  /// Drops a range from the kernel's page cache, after a delay. Pages that were just freed are several times
  /// cheaper to fill than pages which a virtual machine has to get from its host.
  void drop_page_cache(const FileRange& range);

  /// Unlinks the file. The disk space is freed when the result is destroyed, which takes a while for a large
  /// file.
  SharedFd remove(FileId id);

  [[nodiscard]] std::uint64_t disk_bytes() const { return disk_bytes_; }

 private:
  void update_disk_usage(FileId id, const Fd& file);

  const std::string path_;
  DiskIo& disk_;
  std::atomic<std::uint64_t> disk_bytes_ = 0;

  // The kernel lets one thread at a time write to a file, and makes the others spin. On these mutexes they
  // sleep instead.
  std::array<Mutex, 64> write_mutexes_;

  Mutex mutex_;
  std::deque<FileRange> pending_page_drops_ FL_GUARDED_BY(mutex_);
  std::unordered_map<FileId, std::uint64_t> sizes_ FL_GUARDED_BY(mutex_);  // The disk usage of each file.
  Lru<SharedFd> open_files_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
