#include "frontends/fuse/kernel/request_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <ranges>

namespace feedline::fuse {
namespace {

constexpr std::uint32_t kRequestMemoryFormat = 1;
constexpr std::size_t kPageBytes = 4 * kKiB;

/// A segment starts with its header, and holds one buffer or many slots. Only the pages in use take memory.
constexpr std::size_t kSegmentBytes = kRequestBufferBytes + kPageBytes;
constexpr std::size_t kMaxSegments = 32768;
constexpr std::size_t kRequestMemoryBytes = kMaxSegments * kSegmentBytes;

/// With a buffer at this place in its segment, the bytes of a write start at a page.
constexpr std::size_t kBufferOffset = kPageBytes - kWriteHeaderBytes;

/// How many free slots keep their pages.
constexpr std::size_t kSpareSlots = 512;

/// Frees the pages that lie wholly within `bytes`.
void discard_pages(std::span<char> bytes) {
  void* start = bytes.data();
  std::size_t size = bytes.size();
  if (std::align(kPageBytes, kPageBytes, start, size) != nullptr) {
    ::madvise(start, size - (size % kPageBytes), MADV_REMOVE);
  }
}

struct RequestSegmentHeader {
  std::uint32_t format = 0;  // 0 in a segment that has never been used, and in all that follow it.
  std::uint32_t block_bytes = 0;
};

/// Reads through the descriptor, since reading a free page through a mapping would allocate it.
template <class T>
T peek(const Fd& file, std::size_t offset) {
  T value{};
  std::ignore = read_at(file, {reinterpret_cast<char*>(&value), sizeof value}, offset);
  return value;
}

std::vector<std::size_t> block_offsets(std::size_t segment, std::size_t block_bytes) {
  std::vector<std::size_t> offsets;
  const std::size_t first = block_bytes == RequestMemory::kSlotBytes ? block_bytes : kBufferOffset;
  for (std::size_t offset = first; offset + block_bytes <= kSegmentBytes; offset += block_bytes) {
    offsets.push_back((segment * kSegmentBytes) + offset);
  }
  return offsets;
}

/// Calls `visit` with each block's offset, its size, and its request if that needs a reply. Returns the
/// number of segments.
std::size_t visit_blocks(const Fd& file, const auto& visit) {
  std::size_t segment = 0;
  for (; segment < kMaxSegments; ++segment) {
    const auto header = peek<RequestSegmentHeader>(file, segment * kSegmentBytes);
    if (header.format != kRequestMemoryFormat) {
      break;
    }
    for (const std::size_t offset : block_offsets(segment, header.block_bytes)) {
      const auto request = peek<fuse_in_header>(file, offset);
      visit(offset, header.block_bytes,
            request.unique != 0 && needs_reply(request) ? std::optional(request) : std::nullopt);
    }
  }
  return segment;
}

}  // namespace

RequestMemory::Block::~Block() {
  if (memory_ != nullptr) {
    memory_->give_back(bytes_, is_resident_);
  }
}

fuse_in_header RequestMemory::Block::header() const {
  fuse_in_header header{};
  std::memcpy(&header, bytes_.data(), sizeof header);
  return header;
}

/// No request has the ID 0, so the block counts as empty until its last store.
void RequestMemory::Block::store(std::span<const char> request) {
  fuse_in_header header{};
  std::memcpy(&header, request.data(), sizeof header);
  const std::uint64_t id = std::exchange(header.unique, 0);
  header.len = static_cast<std::uint32_t>(request.size());
  set_id(0);
  std::memcpy(bytes_.data(), &header, sizeof header);
  std::ranges::copy(request.subspan(sizeof header), bytes_.subspan(sizeof header).begin());
  set_id(id);
}

void RequestMemory::Block::shrink_to_fit() {
  discard_pages(bytes_.subspan(header().len));
  is_resident_ = false;
}

void RequestMemory::Block::swap(Block& other) noexcept {
  std::swap(memory_, other.memory_);
  std::swap(bytes_, other.bytes_);
  std::swap(is_resident_, other.is_resident_);
}

/// A kill stops a thread as a signal does, so only the compiler has to be kept from reordering.
void RequestMemory::Block::set_id(std::uint64_t id) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::atomic_ref(reinterpret_cast<fuse_in_header*>(bytes_.data())->unique)
      .store(id, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

Result<Fd> RequestMemory::create() {
  Fd file(::memfd_create("feedline-requests", MFD_CLOEXEC));
  if (!file || ::ftruncate(file.get(), kRequestMemoryBytes) != 0) {
    return fail_errno("cannot make the memory for the kernel's requests");
  }
  return file;
}

Result<std::unique_ptr<RequestMemory>> RequestMemory::open(Fd file, Options options) {
  if (peek<RequestSegmentHeader>(file, 0).format > kRequestMemoryFormat) {
    return fail(ErrorKind::failed, "the mount was made by another release of Feedline. Mount it again");
  }
  void* mapped =
      ::mmap(nullptr, kRequestMemoryBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file.get(), 0);
  if (mapped == MAP_FAILED) {
    return fail_errno("cannot map the memory for the kernel's requests");
  }
  ::madvise(mapped, kRequestMemoryBytes, MADV_DONTDUMP);
  return std::unique_ptr<RequestMemory>(
      new RequestMemory(std::move(file), static_cast<char*>(mapped), options));
}

RequestMemory::~RequestMemory() {
  ::munmap(segments_, kRequestMemoryBytes);
}

std::vector<RequestMemory::Block> RequestMemory::recover(
    const std::function<bool(std::uint64_t id)>& awaits_reply) {
  std::map<std::uint64_t, Block> waiting;
  const std::size_t segments =
      visit_blocks(file_, [&](std::size_t offset, std::size_t size, std::optional<fuse_in_header> request) {
        Block block(*this, {segments_ + offset, size});
        if (!request || !awaits_reply(request->unique)) {
          return;
        }
        Block& kept = waiting[request->unique];
        if (!kept || kept.is_buffer()) {
          std::swap(kept, block);
        }
        // This copy's pages are about to be freed, so it must not be found again.
        if (block) {
          block.set_id(0);
        }
      });
  const MutexLock lock(mutex_);
  segment_count_ = segments;
  return waiting | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
}

std::vector<fuse_in_header> RequestMemory::headers_in(const Fd& file) {
  std::vector<fuse_in_header> headers;
  visit_blocks(file, [&](std::size_t, std::size_t, std::optional<fuse_in_header> request) {
    if (request) {
      headers.push_back(*request);
    }
  });
  return headers;
}

RequestMemory::Block RequestMemory::take_slot() {
  Block slot = take(kSlotBytes);
  slot.is_resident_ = true;
  return slot;
}

/// If the kernel has to fault a page in while the worker is being killed, it fails the request that it is
/// copying. So every page that a request with a reply can reach is present beforehand.
RequestMemory::Block RequestMemory::take_buffer() {
  Block buffer = take(kRequestBufferBytes);
  if (buffer && !std::exchange(buffer.is_resident_, true)) {
    const std::size_t reach = options_.has_writes ? kRequestBufferBytes : kSlotBytes + kPageBytes;
    for (std::size_t offset = 0; offset < reach; offset += kPageBytes) {
      buffer.bytes_[offset] = 0;
    }
  }
  return buffer;
}

RequestMemory::Block RequestMemory::take(std::size_t block_bytes) {
  const MutexLock lock(mutex_);
  FreeBlocks& free = free_blocks(block_bytes);
  const bool is_resident = !free.resident.empty();
  std::vector<std::span<char>>& blocks = is_resident ? free.resident : free.discarded;
  if (blocks.empty() && !add_segment(block_bytes)) {
    return {};
  }
  Block block(*this, blocks.back());
  block.is_resident_ = is_resident;
  blocks.pop_back();
  return block;
}

void RequestMemory::give_back(std::span<char> block, bool is_resident) {
  MutexLock lock(mutex_);
  FreeBlocks& free = free_blocks(block.size());
  if (is_resident &&
      free.resident.size() < (block.size() == kSlotBytes ? kSpareSlots : options_.spare_buffers)) {
    free.resident.push_back(block);
    return;
  }
  lock.unlock();
  discard_pages(block);
  lock.lock();
  free.discarded.push_back(block);
}

bool RequestMemory::add_segment(std::size_t block_bytes) {
  if (segment_count_ == kMaxSegments) {
    return false;
  }
  auto& header = *reinterpret_cast<RequestSegmentHeader*>(segments_ + (segment_count_ * kSegmentBytes));
  header.block_bytes = static_cast<std::uint32_t>(block_bytes);
  std::atomic_ref(header.format).store(kRequestMemoryFormat, std::memory_order_release);
  for (const std::size_t offset : block_offsets(segment_count_++, block_bytes)) {
    free_blocks(block_bytes).discarded.emplace_back(segments_ + offset, block_bytes);
  }
  return true;
}

}  // namespace feedline::fuse
