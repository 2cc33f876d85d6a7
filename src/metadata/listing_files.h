// The files that hold the pages of large listings, in one folder. A file is named by a random number, is only
// appended to, and is never synced, since each page has a checksum and can be listed again.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <unordered_map>

#include "base/cancel.h"
#include "base/mutex.h"
#include "os/disk_io.h"

namespace feedline {

class ListingFiles;

/// A new file is deleted along with this object, unless `keep` was called. Any thread may read it, and one at
/// a time may append.
class ListingFile {
 public:
  ListingFile(ListingFile&&) = delete;
  ~ListingFile();

  [[nodiscard]] std::uint64_t number() const { return number_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Returns the offset of the bytes. Fails if the disk does, or if the listings' share of it has no room.
  Result<std::uint64_t> append(std::string_view bytes);

  /// Nothing if the bytes can't be read or have another hash. The file then counts as damaged, and is
  /// deleted.
  std::optional<std::string> read(std::uint64_t offset, std::uint64_t length, std::uint64_t hash);

  [[nodiscard]] bool is_damaged() const { return is_damaged_; }
  void mark_damaged();
  void keep() { is_kept_ = true; }

 private:
  friend class ListingFiles;

  ListingFile(std::shared_ptr<ListingFiles> files, std::uint64_t number, Fd file)
      : files_(std::move(files)), number_(number), file_(std::move(file)) {}

  const std::shared_ptr<ListingFiles> files_;
  const std::uint64_t number_;
  const Fd file_;
  std::atomic<std::uint64_t> size_ = 0;
  std::atomic<Instant> written_at_;  // Zero for a file that was opened.
  std::atomic<bool> is_kept_ = false;
  std::atomic<bool> is_damaged_ = false;
};

/// Thread-safe, and must be owned by a std::shared_ptr.
class ListingFiles : public std::enable_shared_from_this<ListingFiles> {
 public:
  struct Options {
    std::string folder;
    std::uint64_t max_file_bytes = 0;

    /// Called before each append, and returns whether that many more bytes may be written.
    std::function<bool(std::uint64_t bytes)> make_room;
    DiskIo* disk = &system_disk_io();
  };

  explicit ListingFiles(Options options) : options_(std::move(options)) {}

  /// Null if no file can be made, or if the disk has lately failed to return what was just written to it.
  std::shared_ptr<ListingFile> create();

  /// Null if the file can't be opened.
  std::shared_ptr<ListingFile> open(std::uint64_t number);

  /// Those who have the file open can still read it.
  void remove(std::uint64_t number);

  /// Counts the files that earlier workers left, and deletes those for which `is_in_use` is false.
  void recover(const std::function<bool(std::uint64_t number)>& is_in_use, const Cancel& cancel);

  [[nodiscard]] std::uint64_t disk_bytes() const { return disk_bytes_; }
  [[nodiscard]] std::uint64_t max_file_bytes() const { return options_.max_file_bytes; }

 private:
  friend class ListingFile;

  [[nodiscard]] std::string path_of(std::uint64_t number) const;

  /// Starts to count a file. Returns false if it is counted already.
  bool track(std::uint64_t number);

  /// Does nothing if the file has been removed.
  void record_size(std::uint64_t number, std::uint64_t size);

  const Options options_;
  std::atomic<std::uint64_t> disk_bytes_ = 0;
  std::atomic<Instant> unreliable_until_;

  Mutex mutex_;
  std::unordered_map<std::uint64_t, std::uint64_t> disk_bytes_by_file_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
