#include "inodes/inode_table.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <climits>

#include "crypto/hash.h"

namespace feedline {
namespace {

constexpr std::uint32_t kFormat = 1;
constexpr std::uint64_t kUnitBytes = 16;

/// This is only address space, and pages take memory once they are used. The kernel's own inodes would fill
/// 300 GiB before this is full.
constexpr std::uint64_t kMemoryBytes = 32 * kGiB;

constexpr std::size_t kMinBuckets = 1024;
constexpr unsigned kOffsetBits = 32;

enum class RecordState : std::uint8_t { free, linked, unlinked, alias };

/// Keeps the compiler from moving earlier stores after this one.
template <class T>
void store_release(T& field, T value) {
  std::atomic_ref(field).store(value, std::memory_order_release);
}

}  // namespace

struct InodeTable::Header {
  std::uint32_t format;
  RecordOffset end;
  std::int64_t created;
};

/// The bytes of the name and of the version follow the record.
struct InodeTable::InodeRecord {
  std::uint32_t generation;
  RecordOffset next;  // The next record in its hash chain or free list. Each worker rebuilds those.
  InodeId parent;
  std::uint64_t lookups;
  std::uint64_t size;
  std::int64_t modified;
  OpenState opens;
  RecordOffset alias;  // If not 0, the record whose parent, name, version and size replace this one's.
  std::uint16_t mode;
  std::uint8_t units;
  std::uint8_t name_bytes;
  std::uint8_t version_bytes;
  EntryKind kind;
  RecordState state;

  char* text() { return reinterpret_cast<char*>(this + 1); }
  std::string_view name() { return {text(), name_bytes}; }
  std::string_view version() { return {text() + name_bytes, version_bytes}; }

  ListingEntry entry(InodeRecord& its_alias) const {
    return {.name = std::string(its_alias.name()),
            .kind = kind,
            .version = std::string(its_alias.version()),
            .size = its_alias.size,
            .modified = WallTime(Duration(modified)),
            .mode = mode};
  }

  bool describes(const ListingEntry& entry) {
    return kind == entry.kind && version() == entry.version && size == entry.size;
  }

  /// A file's time is updated only if someone set it explicitly. The bucket's time for a file that we wrote
  /// differs slightly from ours, and the file's time should not change by itself.
  void merge_attributes(const ListingEntry& entry) {
    const std::int64_t time = entry.modified.time_since_epoch().count();
    if (kind == EntryKind::folder) {
      modified = std::max(modified, time);
    } else if (((mode | entry.mode) & kTimeGiven) != 0) {
      modified = time;
    }
    mode = entry.mode;
  }
};

Result<std::unique_ptr<InodeTable>> InodeTable::open(const Fd& memory, Shape shape) {
  void* mapped = ::ftruncate(memory.get(), kMemoryBytes) != 0
                     ? MAP_FAILED
                     : ::mmap(nullptr, kMemoryBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE,
                              memory.get(), 0);
  if (mapped == MAP_FAILED) {
    return fail_errno("cannot map the table of inodes");
  }
  ::madvise(mapped, kMemoryBytes, MADV_DONTDUMP);
  std::unique_ptr<InodeTable> table(new InodeTable(static_cast<char*>(mapped), shape));
  Header& header = table->header();
  static_assert(sizeof(Header) == kUnitBytes);
  if (header.format == 0) {
    header.end = 1;
    header.created = WallClock::now().time_since_epoch().count();
    store_release(header.format, kFormat);
  }
  if (header.format != kFormat) {
    return fail(ErrorKind::failed, "the mount was made by another release of Feedline. Mount it again");
  }
  const MutexLock lock(table->mutex_);
  table->rebuild(
      std::max<std::size_t>(kMinBuckets, std::bit_ceil(header.end * kUnitBytes / sizeof(InodeRecord))));
  return table;
}

InodeTable::~InodeTable() {
  ::munmap(memory_, kMemoryBytes);
}

Result<InodeId> InodeTable::add_lookup(InodeId parent, const ListingEntry& entry) {
  const MutexLock lock(mutex_);
  RecordOffset offset = *chain_link_of(parent, entry.name);
  if (offset != 0 && !alias_of(at(offset)).describes(entry)) {
    unlink(at(std::exchange(offset, 0)));
  }
  if (offset == 0) {
    if (linked_count_ >= buckets_.size()) {
      rebuild(2 * buckets_.size());
    }
    offset = FL_TRY(make_record(parent, entry));
    *chain_link_of(parent, entry.name) = offset;
    ++linked_count_;
    store_release(at(offset).state, RecordState::linked);
  }
  at(offset).merge_attributes(entry);
  ++at(offset).lookups;
  return id_of(offset);
}

bool InodeTable::add_lookup_by_id(InodeId id) {
  const MutexLock lock(mutex_);
  InodeRecord* record = live(id);
  return record != nullptr && ++record->lookups > 0;
}

Result<> InodeTable::rebind(InodeId id, InodeId parent, const ListingEntry& entry) {
  const MutexLock lock(mutex_);
  InodeRecord* record = live(id);
  if (record == nullptr) {
    return {};
  }
  record->mode = entry.mode;
  record->modified = entry.modified.time_since_epoch().count();
  const RecordOffset holder = *chain_link_of(parent, entry.name);
  if (holder == static_cast<RecordOffset>(id) && alias_of(*record).describes(entry)) {
    return {};
  }
  const RecordOffset alias = FL_TRY(make_record(parent, entry));
  store_release(at(alias).state, RecordState::alias);
  if (holder != 0 && holder != static_cast<RecordOffset>(id)) {
    unlink(at(holder));
  }
  if (record->state == RecordState::linked) {
    *chain_link_of(alias_of(*record).parent, alias_of(*record).name()) = record->next;
    --linked_count_;
  }
  const RecordOffset old_alias = record->alias;
  store_release(record->alias, alias);
  store_release(record->state, RecordState::linked);
  record->next = 0;
  *chain_link_of(parent, entry.name) = static_cast<RecordOffset>(id);
  ++linked_count_;
  free_record(old_alias);
  return {};
}

InodeId InodeTable::child(InodeId parent, std::string_view name) {
  const MutexLock lock(mutex_);
  return id_of(*chain_link_of(parent, name));
}

std::vector<std::pair<InodeId, ListingEntry>> InodeTable::children(InodeId parent) {
  std::vector<std::pair<InodeId, ListingEntry>> found;
  const MutexLock lock(mutex_);
  for (RecordOffset offset = 1; offset < header().end; offset += at(offset).units) {
    if (InodeRecord* record = live(id_of(offset)); record != nullptr && alias_of(*record).parent == parent) {
      found.emplace_back(id_of(offset), record->entry(alias_of(*record)));
    }
  }
  return found;
}

std::uint64_t InodeTable::lookups(InodeId id) {
  const MutexLock lock(mutex_);
  const InodeRecord* record = live(id);
  return record != nullptr ? record->lookups : 0;
}

InodeId InodeTable::at_path(InodeId root, std::string_view path) {
  InodeId id = root;
  for (const std::string_view name : split(path, '/')) {
    id = name.empty() ? id : child(id, name);
  }
  return id;
}

void InodeTable::set_attributes(InodeId id, std::uint16_t mode, WallTime modified) {
  const MutexLock lock(mutex_);
  if (InodeRecord* record = live(id)) {
    record->mode = mode;
    record->modified = modified.time_since_epoch().count();
  } else if (id == kRootInode) {
    root_.mode = mode;
    root_.modified = modified;
  }
}

WallTime InodeTable::modified(InodeId id) {
  const MutexLock lock(mutex_);
  const InodeRecord* record = live(id);
  return record != nullptr ? WallTime(Duration(record->modified)) : root_.modified;
}

std::optional<OpenState> InodeTable::forget(InodeId id, std::uint64_t count) {
  const MutexLock lock(mutex_);
  InodeRecord* record = live(id);
  if (record == nullptr) {
    return std::nullopt;
  }
  record->lookups -= std::min(count, record->lookups);
  if (record->lookups > 0) {
    return std::nullopt;
  }
  unlink(*record);
  free_record(static_cast<RecordOffset>(id));
  free_record(record->alias);
  return record->opens;
}

std::optional<Inode> InodeTable::find(InodeId id) {
  const MutexLock lock(mutex_);
  return describe(id);
}

void InodeTable::set_opens(InodeId id, const OpenState& opens) {
  const MutexLock lock(mutex_);
  if (InodeRecord* record = live(id)) {
    record->opens = opens;
  }
}

std::uint32_t InodeTable::count_open(InodeId id, int change) {
  const MutexLock lock(mutex_);
  InodeRecord* record = live(id);
  return record == nullptr
             ? 0
             : record->opens.cached = std::max(static_cast<int>(record->opens.cached) + change, 0);
}

void InodeTable::unlink_name(InodeId id) {
  const MutexLock lock(mutex_);
  if (InodeRecord* record = live(id)) {
    unlink(*record);
  }
}

void InodeTable::for_each(const std::function<void(InodeId id, const Inode& inode)>& visit) {
  const MutexLock lock(mutex_);
  for (RecordOffset offset = 1; offset < header().end; offset += at(offset).units) {
    const InodeId id = id_of(offset);
    if (const std::optional<Inode> inode = describe(id)) {
      const MutexUnlock unlock(mutex_);
      visit(id, *inode);
    }
  }
}

WallTime InodeTable::created() const {
  return WallTime(Duration(header().created));
}

InodeTable::Header& InodeTable::header() const {
  return *reinterpret_cast<Header*>(memory_);
}

InodeTable::InodeRecord& InodeTable::at(RecordOffset offset) const {
  return *reinterpret_cast<InodeRecord*>(memory_ + (offset * kUnitBytes));
}

InodeTable::InodeRecord* InodeTable::live(InodeId id) const {
  const auto offset = static_cast<RecordOffset>(id);
  const auto generation = static_cast<std::uint32_t>(id >> kOffsetBits);
  const bool exists = generation > 0 && offset > 0 && offset < header().end;
  const bool is_inode =
      exists && (at(offset).state == RecordState::linked || at(offset).state == RecordState::unlinked);
  return is_inode && at(offset).generation == generation ? &at(offset) : nullptr;
}

InodeTable::InodeRecord& InodeTable::alias_of(InodeRecord& record) const {
  return record.alias != 0 ? at(record.alias) : record;
}

InodeId InodeTable::id_of(RecordOffset offset) const {
  return offset != 0 ? (InodeId{at(offset).generation} << kOffsetBits) | offset : 0;
}

/// The new record's state is still `free`.
Result<InodeTable::RecordOffset> InodeTable::make_record(InodeId parent, const ListingEntry& entry) {
  const RecordOffset offset = FL_TRY(allocate(entry.name.size() + entry.version.size()));
  InodeRecord& record = at(offset);
  record = {.generation = record.generation + 1,
            .parent = parent,
            .size = entry.size,
            .modified = entry.modified.time_since_epoch().count(),
            .mode = entry.mode,
            .units = record.units,
            .name_bytes = static_cast<std::uint8_t>(entry.name.size()),
            .version_bytes = static_cast<std::uint8_t>(entry.version.size()),
            .kind = entry.kind};
  std::ranges::copy(entry.version, std::ranges::copy(entry.name, record.text()).out);
  return offset;
}

void InodeTable::free_record(RecordOffset offset) {
  if (offset != 0) {
    store_release(at(offset).state, RecordState::free);
    at(offset).next = std::exchange(free_[at(offset).units], offset);
  }
}

std::optional<Inode> InodeTable::describe(InodeId id) const {
  if (id == kRootInode) {
    return Inode{.entry = root_};
  }
  InodeRecord* record = live(id);
  if (record == nullptr) {
    return std::nullopt;
  }
  InodeRecord* alias = &alias_of(*record);
  Inode inode{.parent = alias->parent,
              .entry = record->entry(*alias),
              .opens = record->opens,
              .is_linked = record->state == RecordState::linked};
  const auto is_root = [&] { return shape_ == Shape::forest && alias->parent == kRootInode; };
  if (is_root()) {
    return Inode{
        .root = id,
        .entry = {.kind = EntryKind::folder, .modified = inode.entry.modified, .mode = inode.entry.mode}};
  }
  // The kernel doesn't forget the ancestors of a file that is in use.
  for (InodeId above = alias->parent; above != kRootInode; above = alias->parent) {
    record = live(above);
    if (record == nullptr) {
      return std::nullopt;
    }
    alias = &alias_of(*record);
    if (is_root()) {
      inode.root = above;
    } else {
      inode.folder.insert(0, 1, '/').insert(0, alias->name());
    }
  }
  return inode;
}

/// The link in the hash chain that points to the inode with this name, or else the chain's terminating 0.
InodeTable::RecordOffset* InodeTable::chain_link_of(InodeId parent, std::string_view name) {
  RecordOffset* slot = &buckets_[hash64(name, parent) % buckets_.size()];
  while (*slot != 0 && (alias_of(at(*slot)).parent != parent || alias_of(at(*slot)).name() != name)) {
    slot = &at(*slot).next;
  }
  return slot;
}

void InodeTable::unlink(InodeRecord& record) {
  if (record.state == RecordState::linked) {
    *chain_link_of(alias_of(record).parent, alias_of(record).name()) = record.next;
    --linked_count_;
    store_release(record.state, RecordState::unlinked);
  }
}

Result<InodeTable::RecordOffset> InodeTable::allocate(std::size_t text_bytes) {
  const auto units = static_cast<std::uint8_t>(divide_up(sizeof(InodeRecord) + text_bytes, kUnitBytes));
  if (const RecordOffset offset = free_[units]; offset != 0) {
    free_[units] = at(offset).next;
    return offset;
  }
  const RecordOffset offset = header().end;
  if ((offset + units) * kUnitBytes > kMemoryBytes) {
    return fail(ErrorKind::too_large, "the kernel remembers more files of one mount than the limit");
  }
  at(offset).units = units;
  store_release<RecordOffset>(header().end, offset + units);
  return offset;
}

void InodeTable::rebuild(std::size_t buckets) {
  buckets_.assign(buckets, 0);
  free_.assign(UCHAR_MAX + 1, 0);
  linked_count_ = 0;
  for (RecordOffset offset = 1; offset < header().end; offset += at(offset).units) {
    InodeRecord& record = at(offset);
    if (record.state == RecordState::free) {
      record.next = std::exchange(free_[record.units], offset);
    } else if (record.state == RecordState::linked) {
      InodeRecord& alias = alias_of(record);
      record.next = std::exchange(buckets_[hash64(alias.name(), alias.parent) % buckets], offset);
      ++linked_count_;
    }
  }
}

}  // namespace feedline
