#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/units.h"
#include "disk_cache/open_file_cache.h"
#include "os/disk_io.h"

namespace feedline {

/// Names a data file. Its lowest byte is the file's subfolder. The rest is random, so that a stale reference
/// never finds a newer file. 0 means no file.
using FileId = std::uint64_t;
using Subfolder = std::uint8_t;

/// Whether written bytes stay in the kernel's page cache.
enum class PageCacheUse : std::uint8_t {
  keep,
  absorb,  ///< Like `keep`, but the write doesn't wait for a busy disk. The kernel writes the pages later.
  bypass,  ///< For a large object's chunk that is not read from the disk soon. Best aligned to 4 KiB.
};

/// The block size of ext4 and XFS, which is also the alignment that direct I/O needs.
inline constexpr std::uint64_t kDiskBlockBytes = 4 * kKiB;

inline std::uint64_t in_whole_disk_blocks(std::uint64_t bytes) {
  return divide_up(bytes, kDiskBlockBytes) * kDiskBlockBytes;
}

/// Returns the file's size, as a u64, followed by its ctime. The stamp changes whenever anything writes to
/// the file.
std::string change_stamp_of(const Fd& file);

/// The files that hold one shard's cached bytes, in up to 256 subfolders. It keeps no list of them: the index
/// has that. Thread-safe.
///
/// With format 1 of the index, the files lay directly in the folder. Such a *flat* file is moved to its
/// subfolder when it is first used, or else by `move_flat_files`.
class DataFolder {
 public:
  using SharedFd = OpenFileCache::SharedFd;

  struct Options {
    std::string path;
    std::uint64_t capacity = 0;  ///< About how much it will hold.
    std::size_t max_open_files = 0;
    DiskIo* disk = nullptr;
  };

  struct FileRange {
    FileId file;
    std::uint64_t offset;
    std::uint64_t length;
  };

  explicit DataFolder(Options options);

  /// Files that are made at about the same time share a subfolder.
  FileId new_id();

  Result<> create(FileId id);

  /// Hard-links the file at `path`, which must be on the same file system, and truncates it to `size`.
  Result<> link(FileId id, const std::string& path, std::uint64_t size);
  [[nodiscard]] std::string path_of(FileId id) const;

  Result<SharedFd> open(FileId id);
  Result<> write(FileId id, std::string_view bytes, std::uint64_t offset);

  /// Writes a part of a large object, which is on its way to the disk when this returns.
  Result<> write_through(FileId id, std::string_view bytes, std::uint64_t offset, PageCacheUse page_cache);

  /// XFS allocates ahead of a file that grows. Setting the size beforehand prevents that, and setting it
  /// afterwards frees the excess.
  void set_size(FileId id, std::uint64_t size);

  /// Held during each write to the file. The kernel lets one thread at a time write to a file, and makes the
  /// others spin. On this mutex they sleep instead.
  Mutex& write_mutex(FileId id) { return write_mutexes_.at((id >> 8U) % write_mutexes_.size()); }

  /// Frees ranges of one file, which then read as zeros, and returns the disk space that this has freed. Hold
  /// the file's `write_mutex`. Never call it for a file that the kernel may be reading.
  std::uint64_t punch_holes(std::span<const FileRange> ranges);

  /// Drops a range from the kernel's page cache, after a delay. Pages that were just freed are several times
  /// cheaper to fill than pages which a virtual machine has to get from its host.
  void drop_page_cache(const FileRange& range);

  /// Unlinks and closes the file, which takes a while if it is large.
  void remove(FileId id);

  /// The space that the file takes. It fails as `not_found` if there is no such file.
  Result<std::uint64_t> measure(FileId id);

  /// Moves up to `count` flat files, and returns whether all have been tried. Calls must not overlap.
  bool move_flat_files(std::size_t count);

  /// The subfolders that exist, the most recently changed first.
  [[nodiscard]] std::vector<Subfolder> subfolders() const;
  [[nodiscard]] std::vector<FileId> files_in(Subfolder subfolder) const;

 private:
  [[nodiscard]] std::string path_of_subfolder(Subfolder subfolder) const;
  [[nodiscard]] std::string flat_path_of(FileId id) const;

  /// Calls `make`, and calls it again after creating the file's subfolder if that is missing.
  auto in_subfolder(FileId id, const auto& make) const;

  /// Calls `use`, and calls it again after moving the flat file if the file is missing.
  auto with_file(FileId id, const auto& use) const;
  void move_flat_file(FileId id) const;
  Result<> write_direct(FileId id, std::string_view bytes, std::uint64_t offset);

  const std::string path_;
  const std::uint64_t subfolder_count_;
  DiskIo& disk_;
  std::atomic<std::uint64_t> next_file_number_;
  std::atomic<bool> has_direct_io_ = true;
  OpenFileCache open_files_;
  OpenFileCache direct_files_;  // Opened with O_DIRECT, for writing.
  std::array<Mutex, 64> write_mutexes_;
  std::optional<std::filesystem::directory_iterator> next_flat_file_;

  Mutex page_drops_mutex_;
  std::deque<FileRange> pending_page_drops_ FL_GUARDED_BY(page_drops_mutex_);
};

}  // namespace feedline
