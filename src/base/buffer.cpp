#include "base/buffer.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <new>
#include <vector>

#include "base/mutex.h"
#include "base/units.h"

namespace feedline {
namespace {

/// The pooled sizes are the powers of two in this range. malloc reuses smaller blocks well enough.
constexpr std::size_t kMinPooledBytes = 256 * kKiB;
constexpr std::size_t kPooledSizes = 3;
constexpr std::size_t kMaxPooledBytes = kMinPooledBytes << (kPooledSizes - 1);

constexpr std::size_t kHugePageBytes = 2 * kMiB;

/// Neighbouring cores share a pool, so its lock is seldom contended, and its memory is on their NUMA node.
constexpr unsigned kCoresPerPool = 8;
constexpr std::size_t kPools = 32;

struct alignas(64) BlockPool {
  Mutex mutex;
  std::vector<char*> blocks FL_GUARDED_BY(mutex);  // The one freed last is still in the processor's cache.
  std::size_t unused FL_GUARDED_BY(mutex) = 0;     // The fewest blocks since the last trim.
};

using PoolsBySize = std::array<std::array<BlockPool, kPools>, kPooledSizes>;

PoolsBySize& block_pools() {
  static PoolsBySize pools;
  return pools;
}

bool is_pooled(std::size_t size) {
  return size > kMinPooledBytes / 2 && size <= kMaxPooledBytes;
}

std::array<BlockPool, kPools>& pools_for(std::size_t size) {
  return block_pools().at(std::countr_zero(std::bit_ceil(size) / kMinPooledBytes));
}

std::size_t own_pool() {
  return static_cast<unsigned>(::sched_getcpu()) / kCoresPerPool % kPools;
}

/// The kernel pins a huge page at once for direct I/O and for FUSE, and a disk gets it as one segment.
char* map_huge_page() {
  std::size_t mapped_bytes = 2 * kHugePageBytes;
  void* const mapping =
      ::mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    throw std::bad_alloc();
  }
  void* aligned = mapping;
  char* const page = static_cast<char*>(std::align(kHugePageBytes, kHugePageBytes, aligned, mapped_bytes));
  ::munmap(mapping, (2 * kHugePageBytes) - mapped_bytes);
  ::munmap(page + kHugePageBytes, mapped_bytes - kHugePageBytes);
  ::madvise(page, kHugePageBytes, MADV_HUGEPAGE);
  return page;
}

char* take_block(std::size_t size) {
  // One core may fill the buffers that another frees, so the other pools come before fresh memory.
  for (std::size_t tried = 0, first = own_pool(); tried < kPools; ++tried) {
    BlockPool& pool = pools_for(size).at((first + tried) % kPools);
    const MutexLock lock(pool.mutex);
    if (!pool.blocks.empty()) {
      char* block = pool.blocks.back();
      pool.blocks.pop_back();
      pool.unused = std::min(pool.unused, pool.blocks.size());
      return block;
    }
  }
  char* const page = map_huge_page();
  BlockPool& pool = pools_for(size).at(own_pool());
  const MutexLock lock(pool.mutex);
  for (std::size_t offset = std::bit_ceil(size); offset < kHugePageBytes; offset += std::bit_ceil(size)) {
    pool.blocks.push_back(page + offset);
  }
  return page;
}

}  // namespace

Buffer::Buffer(std::size_t size) : memory_(is_pooled(size) ? take_block(size) : new char[size], Free{size}) {}

Buffer Buffer::copy_of(std::string_view bytes) {
  Buffer buffer(bytes.size());
  std::ranges::copy(bytes, buffer.span().begin());
  return buffer;
}

void Buffer::Free::operator()(char* memory) const {
  if (!is_pooled(size)) {
    delete[] memory;
    return;
  }
  BlockPool& pool = pools_for(size).at(own_pool());
  const MutexLock lock(pool.mutex);
  pool.blocks.push_back(memory);
}

void Buffer::trim_pool() {
  for (std::size_t size = kMinPooledBytes; size <= kMaxPooledBytes; size *= 2) {
    for (BlockPool& pool : pools_for(size)) {
      MutexLock lock(pool.mutex);
      const auto end = pool.blocks.begin() + static_cast<std::ptrdiff_t>(pool.unused);
      const std::vector<char*> unused(pool.blocks.begin(), end);
      pool.blocks.erase(pool.blocks.begin(), end);
      pool.unused = pool.blocks.size();
      lock.unlock();
      for (char* block : unused) {
        ::munmap(block, size);
      }
    }
  }
}

}  // namespace feedline
