#pragma once

#include <arrow/memory_pool.h>

#include <map>

#include "base/mutex.h"
#include "base/thread_group.h"
#include "disk_cache/disk_cache.h"

namespace feedline::table {

/// The memory in which tables are decoded. Thread-safe, and must outlive its buffers.
///
/// A reader needs a whole Parquet page or Arrow batch at once, and a few huge rows can make that larger than
/// all the memory. So beyond its limit, the pool maps large buffers from temporary files in the cache. It
/// keeps unmapping their pages, which leaves them to the kernel to keep or to write out.
class DecodePool final : public arrow::MemoryPool {
 public:
  DecodePool(DiskCache& disk_cache, std::uint64_t limit) : disk_cache_(disk_cache), limit_(limit) {}

  arrow::Status Allocate(std::int64_t size, std::int64_t alignment, std::uint8_t** out) override;
  arrow::Status Reallocate(std::int64_t old_size, std::int64_t new_size, std::int64_t alignment,
                           std::uint8_t** buffer) override;
  void Free(std::uint8_t* buffer, std::int64_t size, std::int64_t alignment) override;

  /// These count the buffers in memory.
  [[nodiscard]] std::int64_t bytes_allocated() const override { return memory_.bytes_allocated(); }
  [[nodiscard]] std::int64_t total_bytes_allocated() const override {
    return memory_.total_bytes_allocated();
  }
  [[nodiscard]] std::int64_t num_allocations() const override { return memory_.num_allocations(); }
  [[nodiscard]] std::string backend_name() const override { return "feedline"; }

 private:
  struct MappedFile {
    std::size_t size;
    DiskSpace::ReservationPtr reservation;
  };

  [[nodiscard]] bool fits_memory(std::int64_t size) const;

  /// Null if the cache has no room, or its disk fails.
  std::uint8_t* map_file(std::size_t size);
  bool is_mapped(std::uint8_t* buffer);
  void unmap_pages();

  DiskCache& disk_cache_;
  const std::uint64_t limit_;
  arrow::ProxyMemoryPool memory_{arrow::default_memory_pool()};
  std::atomic<std::size_t> file_count_ = 0;

  Mutex mutex_;
  std::map<std::uint8_t*, MappedFile> files_ FL_GUARDED_BY(mutex_);
  std::unique_ptr<PeriodicTask> unmapper_ FL_GUARDED_BY(mutex_);  // Runs while there are files.
};

}  // namespace feedline::table
