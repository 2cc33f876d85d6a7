#pragma once

#include <map>

#include "base/async_mutex.h"
#include "base/buffer.h"
#include "base/mutex.h"
#include "disk_cache/disk_cache.h"

namespace feedline {

/// Temporary space for prefetched bytes, in a file without a name in the cache's main folder. Thread-safe.
///
/// The file takes its space from the cache's capacity in steps, and evicts for them if it must. It keeps that
/// space while it is in use. If it gave each freed extent back, new chunks would fill the gap, and the next
/// write would evict again.
class SpillFile {
 public:
  /// Bytes in the file. Their space is freed when this is destroyed.
  class Extent {
   public:
    Extent(SpillFile& owner, std::shared_ptr<const Fd> file, std::uint64_t offset, std::string_view bytes);
    Extent(Extent&&) = delete;
    ~Extent() { owner_.release(offset_, size_); }

    /// Null if the disk fails, or returns other bytes than it was given.
    [[nodiscard]] SharedBuffer read() const;

   private:
    friend class SpillFile;

    SpillFile& owner_;
    const std::shared_ptr<const Fd> file_;
    const std::uint64_t offset_;
    const std::uint64_t size_;
    const std::uint64_t checksum_;
  };

  SpillFile(DiskCache& disk_cache, const Clock& clock) : disk_cache_(disk_cache), clock_(clock) {}

  /// The most that the file grows to.
  [[nodiscard]] std::uint64_t limit() const;

  /// Null if there is no room, or the disk fails. It may evict, so hold no Mutex.
  std::unique_ptr<Extent> write(std::string_view bytes);

  /// Gives the space back to the cache once the file has been empty for a while. Call it about once a second.
  void trim();

 private:
  std::unique_ptr<Extent> allocate(std::string_view bytes);
  bool grow();
  void release(std::uint64_t offset, std::uint64_t size);
  void add_free_range(std::uint64_t offset, std::uint64_t size) FL_REQUIRES(mutex_);

  DiskCache& disk_cache_;
  const Clock& clock_;
  AsyncMutex growing_;  // Held while the file grows, which may wait. Taken before mutex_.

  Mutex mutex_;
  std::shared_ptr<const Fd> file_ FL_GUARDED_BY(mutex_);
  std::vector<DiskSpace::ReservationPtr> reservations_ FL_GUARDED_BY(mutex_);
  std::uint64_t size_ FL_GUARDED_BY(mutex_) = 0;
  std::map<std::uint64_t, std::uint64_t> free_ FL_GUARDED_BY(mutex_);  // Sizes by offset. None are adjacent.
  std::size_t extents_ FL_GUARDED_BY(mutex_) = 0;
  Instant last_release_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
