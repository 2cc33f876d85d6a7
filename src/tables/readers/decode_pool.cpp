#include "tables/readers/decode_pool.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstring>

namespace feedline::table {
namespace {

/// A smaller buffer is not worth a file.
constexpr std::int64_t kMinMappedBytes = 4 * kMiB;

/// A decoder touches a few megabytes in this time.
constexpr Duration kUnmapInterval = 5ms;

}  // namespace

arrow::Status DecodePool::Allocate(std::int64_t size, std::int64_t alignment, std::uint8_t** out) {
  // If the cache has no room either, memory is still better than a failed load.
  *out = fits_memory(size) ? nullptr : map_file(size);
  return *out != nullptr ? arrow::Status::OK() : memory_.Allocate(size, alignment, out);
}

arrow::Status DecodePool::Reallocate(std::int64_t old_size, std::int64_t new_size, std::int64_t alignment,
                                     std::uint8_t** buffer) {
  const bool was_mapped = is_mapped(*buffer);
  if (was_mapped && new_size <= old_size) {
    return {};
  }
  if (!was_mapped && (new_size <= old_size || fits_memory(new_size))) {
    return memory_.Reallocate(old_size, new_size, alignment, buffer);
  }
  std::uint8_t* larger = nullptr;
  ARROW_RETURN_NOT_OK(Allocate(new_size, alignment, &larger));
  std::memcpy(larger, *buffer, old_size);
  Free(std::exchange(*buffer, larger), old_size, alignment);
  return {};
}

void DecodePool::Free(std::uint8_t* buffer, std::int64_t size, std::int64_t alignment) {
  if (!is_mapped(buffer)) {
    memory_.Free(buffer, size, alignment);
    // The allocator would keep the pages for a while, beside those of the next buffer.
    if (static_cast<std::uint64_t>(size) > limit_ / 8) {
      memory_.ReleaseUnused();
    }
    return;
  }
  std::unique_ptr<PeriodicTask> ending;  // Its thread is joined after the unlock.
  MutexLock lock(mutex_);
  const auto file = files_.extract(buffer);
  file_count_ = files_.size();
  ending = files_.empty() ? std::move(unmapper_) : nullptr;
  lock.unlock();
  ::munmap(buffer, file.mapped().size);
}

bool DecodePool::fits_memory(std::int64_t size) const {
  return size < kMinMappedBytes || static_cast<std::uint64_t>(memory_.bytes_allocated() + size) <= limit_;
}

std::uint8_t* DecodePool::map_file(std::size_t size) {
  DiskSpace::ReservationPtr reservation = disk_cache_.reserve(size, {.may_evict_active = true});
  const Fd file = open_file(disk_cache_.folder(), O_TMPFILE | O_RDWR).value_or(Fd());
  // Without its blocks, a write to the mapping would raise SIGBUS on a full disk.
  if (!reservation || !file || ::fallocate(file.get(), 0, 0, static_cast<off_t>(size)) != 0) {
    return nullptr;
  }
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) {
    return nullptr;
  }
  const MutexLock lock(mutex_);
  files_.emplace(static_cast<std::uint8_t*>(start), MappedFile{size, std::move(reservation)});
  file_count_ = files_.size();
  if (!unmapper_) {
    unmapper_ = std::make_unique<PeriodicTask>(kUnmapInterval, [this] { unmap_pages(); });
  }
  return static_cast<std::uint8_t*>(start);
}

bool DecodePool::is_mapped(std::uint8_t* buffer) {
  if (file_count_ == 0) {
    return false;
  }
  const MutexLock lock(mutex_);
  return files_.contains(buffer);
}

/// The pages of a shared mapping keep their bytes, and come back at the next touch.
void DecodePool::unmap_pages() {
  const MutexLock lock(mutex_);
  for (const auto& [start, file] : files_) {
    ::madvise(start, file.size, MADV_DONTNEED);
  }
}

}  // namespace feedline::table
