#include "read/spill_file.h"

#include <fcntl.h>

#include "crypto/hash.h"

namespace feedline {
namespace {

/// The rest of the cache stays for the next epoch's hits.
constexpr std::uint64_t kShareOfCache = 4;

/// The file reaches its limit in at least this many steps, each of whole chunks.
constexpr std::uint64_t kGrowthSteps = 8;
constexpr std::uint64_t kMaxStepChunks = 64;

/// Longer than the pause between two epochs.
constexpr Duration kKeepWhenEmpty = 30s;

/// A write of a part of a page would first have to read the page.
std::uint64_t in_whole_pages(std::uint64_t bytes) {
  constexpr std::uint64_t kSpillPageBytes = 4 * kKiB;
  return divide_up(bytes, kSpillPageBytes) * kSpillPageBytes;
}

}  // namespace

SpillFile::Extent::Extent(SpillFile& owner, std::shared_ptr<const Fd> file, std::uint64_t offset,
                          std::string_view bytes)
    : owner_(owner), file_(std::move(file)), offset_(offset), size_(bytes.size()), checksum_(hash64(bytes)) {}

SharedBuffer SpillFile::Extent::read() const {
  const auto bytes = std::make_shared<Buffer>(size_);
  return read_at(*file_, bytes->span(), offset_) && hash64(bytes->view()) == checksum_ ? bytes : nullptr;
}

std::uint64_t SpillFile::limit() const {
  return disk_cache_.usable_bytes() / kShareOfCache / kChunkBytes * kChunkBytes;
}

std::unique_ptr<SpillFile::Extent> SpillFile::write(std::string_view bytes) {
  std::unique_ptr<Extent> extent = allocate(bytes);
  if (!extent) {
    const std::unique_lock lock(growing_);
    do {
      extent = allocate(bytes);
    } while (!extent && grow());
  }
  return extent && disk_cache_.disk_io().write(*extent->file_, bytes, extent->offset_) ? std::move(extent)
                                                                                       : nullptr;
}

void SpillFile::trim() {
  const std::unique_lock growing(growing_);
  std::shared_ptr<const Fd> closed;
  const MutexLock lock(mutex_);
  if (extents_ == 0 && clock_.now() - last_release_ > kKeepWhenEmpty) {
    closed = std::move(file_);
    reservations_.clear();
    free_.clear();
    size_ = 0;
  }
}

std::unique_ptr<SpillFile::Extent> SpillFile::allocate(std::string_view bytes) {
  const std::uint64_t size = in_whole_pages(bytes.size());
  MutexLock lock(mutex_);
  const auto range = std::ranges::find_if(free_, [&](const auto& free) { return free.second >= size; });
  if (range == free_.end()) {
    return nullptr;
  }
  const auto [offset, free_size] = *range;
  free_.erase(range);
  if (free_size > size) {
    free_.emplace(offset + size, free_size - size);
  }
  ++extents_;
  std::shared_ptr<const Fd> file = file_;
  lock.unlock();
  return std::make_unique<Extent>(*this, std::move(file), offset, bytes);
}

bool SpillFile::grow() {
  const std::uint64_t step =
      std::clamp<std::uint64_t>(limit() / kGrowthSteps / kChunkBytes, 1, kMaxStepChunks) * kChunkBytes;
  MutexLock lock(mutex_);
  if (size_ + step > limit()) {
    return false;
  }
  std::shared_ptr<const Fd> file = file_;
  lock.unlock();
  if (!file) {
    Result<Fd> opened = open_file(disk_cache_.folder(), O_TMPFILE | O_RDWR);
    if (!opened) {
      return false;
    }
    file = std::make_shared<const Fd>(*std::move(opened));
  }
  DiskSpace::ReservationPtr reservation = disk_cache_.reserve(step, {.may_evict_active = true});
  if (!reservation) {
    return false;
  }
  lock.lock();
  file_ = std::move(file);
  reservations_.push_back(std::move(reservation));
  add_free_range(size_, step);
  size_ += step;
  return true;
}

void SpillFile::release(std::uint64_t offset, std::uint64_t size) {
  const MutexLock lock(mutex_);
  add_free_range(offset, in_whole_pages(size));
  --extents_;
  last_release_ = clock_.now();
}

void SpillFile::add_free_range(std::uint64_t offset, std::uint64_t size) {
  if (const auto following = free_.extract(offset + size)) {
    size += following.mapped();
  }
  const auto added = free_.emplace(offset, size).first;
  if (const auto before = added == free_.begin() ? added : std::prev(added);
      before->first + before->second == offset) {
    before->second += size;
    free_.erase(added);
  }
}

}  // namespace feedline
