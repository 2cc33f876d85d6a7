#include "inodes/inode_memory.h"

#include <sys/mman.h>
#include <unistd.h>

namespace feedline {
namespace {

constexpr std::uint32_t kOldFormat = 1;
constexpr std::uint32_t kFormat = 2;

/// This is only address space. The kernel's own inodes would fill 300 GiB before this is full. It must stay
/// the same, because a worker of an earlier release truncates the file to it before it looks at the format.
constexpr std::uint64_t kMemoryBytes = 32 * kGiB;

// The space of each part of the layout. Each is a multiple of every page size.
constexpr std::uint64_t kSmallPartBytes = 64 * kKiB;
constexpr std::uint64_t kUndoLogBytes = 16 * kMiB;
constexpr std::uint64_t kBlocksBytes = 32 * kMiB;
constexpr std::uint64_t kBucketsBytes = 4 * kGiB;

/// Keeps the compiler from moving earlier stores after this one.
template <class T>
void store_release(T& field, T value) {
  std::atomic_ref(field).store(value, std::memory_order_release);
}

InodeMemory::Layout layout_after(std::uint64_t old_bytes) {
  InodeMemory::Layout layout{};
  layout.allocator = divide_up(old_bytes, kSmallPartBytes) * kSmallPartBytes;
  layout.roots = layout.allocator + kSmallPartBytes;
  layout.undo_log = layout.roots + kSmallPartBytes;
  layout.blocks = layout.undo_log + kUndoLogBytes;
  layout.buckets = layout.blocks + kBlocksBytes;
  layout.records = layout.buckets + kBucketsBytes;
  layout.end = kMemoryBytes;
  return layout;
}

}  // namespace

struct InodeMemory::Header {
  std::uint32_t format;
  std::uint32_t end_of_old_records;
  std::int64_t created;
};

struct InodeMemory::UndoLog {
  struct Entry {
    Address address;
    std::uint64_t value;
  };

  std::uint64_t count;
  std::array<Entry, (kUndoLogBytes / sizeof(Entry)) - 1> entries;
};

Result<std::unique_ptr<InodeMemory>> InodeMemory::map(const Fd& file) {
  void* mapped =
      ::ftruncate(file.get(), kMemoryBytes) != 0
          ? MAP_FAILED
          : ::mmap(nullptr, kMemoryBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file.get(), 0);
  if (mapped == MAP_FAILED) {
    return fail_errno("cannot map the table of inodes");
  }
  ::madvise(mapped, kMemoryBytes, MADV_DONTDUMP);
  std::unique_ptr<InodeMemory> memory(new InodeMemory(static_cast<char*>(mapped)));
  Header& header = memory->header();
  static_assert(sizeof(Header) == kUnitBytes);
  if (header.format == 0) {
    header.end_of_old_records = 1;
    header.created = WallClock::now().time_since_epoch().count();
    store_release(header.format, kOldFormat);
  }
  if (header.format != kOldFormat && header.format != kFormat) {
    return fail(ErrorKind::failed, "the mount was made by another release of Feedline. Mount it again");
  }
  const std::uint64_t old_bytes = header.end_of_old_records * kUnitBytes;
  const Layout& layout = memory->layout_ = layout_after(old_bytes);
  if (layout.records + old_bytes + kGiB > layout.end) {
    return fail(ErrorKind::too_large,
                "the kernel remembers too many files of the mount to upgrade it. Mount it again");
  }
  // A crash may have interrupted the conversion, at its start or at its end.
  if (memory->needs_conversion()) {
    memory->release_now(layout.allocator, layout.end - layout.allocator);
  } else {
    memory->roll_back();
    memory->finish_conversion();
  }
  return memory;
}

InodeMemory::~InodeMemory() {
  ::munmap(bytes_, kMemoryBytes);
}

WallTime InodeMemory::created() const {
  return WallTime(Duration(header().created));
}

bool InodeMemory::needs_conversion() const {
  return header().format == kOldFormat;
}

std::uint32_t InodeMemory::end_of_old_records() const {
  return header().end_of_old_records;
}

void InodeMemory::finish_conversion() {
  commit();
  store_release(header().format, kFormat);
  release_now(sizeof(Header), layout_.allocator - sizeof(Header));
}

void InodeMemory::load_words(Address address, std::span<Word> words) const {
  for (Word& word : words) {
    word = load_word(std::exchange(address, address + kWordBytes));
  }
}

void InodeMemory::store_words(Address address, std::span<const Word> words) {
  for (const Word word : words) {
    store_word(std::exchange(address, address + kWordBytes), word);
  }
}

void InodeMemory::overwrite_word(Address address, Word word) {
  UndoLog& log = undo_log();
  // Only a hash chain of a million inodes could fill the log. A crash could then leave half of the change.
  const std::uint64_t index = log.count < log.entries.size() ? log.count : 0;
  log.entries[index] = {.address = address, .value = word_at(address)};
  store_release(log.count, index + 1);
  store_release(word_at(address), word);
}

void InodeMemory::commit() {
  store_release(undo_log().count, std::uint64_t{0});
  for (const auto& [address, bytes] : releases_) {
    release_now(address, bytes);
  }
  releases_.clear();
}

void InodeMemory::roll_back() {
  UndoLog& log = undo_log();
  for (std::uint64_t index = log.count; index-- > 0;) {
    word_at(log.entries[index].address) = static_cast<Word>(log.entries[index].value);
  }
  commit();
}

void InodeMemory::release_now(Address address, std::uint64_t bytes) {
  const auto page_bytes = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const Address start = divide_up(address, page_bytes) * page_bytes;
  const Address end = (address + bytes) / page_bytes * page_bytes;
  if (start < end) {
    ::madvise(bytes_ + start, end - start, MADV_REMOVE);
  }
}

InodeMemory::Header& InodeMemory::header() const {
  return *reinterpret_cast<Header*>(bytes_);
}

InodeMemory::UndoLog& InodeMemory::undo_log() const {
  return *reinterpret_cast<UndoLog*>(bytes_ + layout_.undo_log);
}

}  // namespace feedline
