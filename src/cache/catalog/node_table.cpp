#include "cache/catalog/node_table.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <climits>

#include "base/hash.h"

namespace feedline {
namespace {

constexpr std::uint32_t kFormat = 1;
constexpr std::uint64_t kUnitBytes = 16;

/// Only what is used takes memory. The kernel's own inodes would fill 300 GiB before this is full.
constexpr std::uint64_t kMemoryBytes = 32 * kGiB;

constexpr std::size_t kMinBuckets = 1024;
constexpr unsigned kPlaceBits = 32;

enum class State : std::uint8_t { free, named, retired, label };

/// Keeps the compiler from moving earlier stores after this one.
template <class T>
void publish(T& field, T value) {
  std::atomic_ref(field).store(value, std::memory_order_release);
}

}  // namespace

struct NodeTable::Header {
  std::uint32_t format;
  Place end;
  std::int64_t created;
};

/// The name and the version follow it.
struct NodeTable::Record {
  std::uint32_t uses;
  Place next;  // In its chain. Chains are built anew by each worker.
  NodeId parent;
  std::uint64_t lookups;
  std::uint64_t size;
  std::int64_t modified;
  Opens opens;
  Place label;  // If not 0, the record whose parent, name, version and size count in place of this one's.
  std::uint16_t mode;
  std::uint8_t units;
  std::uint8_t name_bytes;
  std::uint8_t version_bytes;
  Kind kind;
  State state;

  char* text() { return reinterpret_cast<char*>(this + 1); }
  std::string_view name() { return {text(), name_bytes}; }
  std::string_view version() { return {text() + name_bytes, version_bytes}; }

  Entry entry(Record& its_label) const {
    return {.name = std::string(its_label.name()),
            .kind = kind,
            .version = std::string(its_label.version()),
            .size = its_label.size,
            .modified = WallTime(Duration(modified)),
            .mode = mode};
  }

  bool describes(const Entry& entry) {
    return kind == entry.kind && version() == entry.version && size == entry.size;
  }

  /// A bucket's time for what we wrote is not quite ours, and a file's time should not move by itself.
  void take_attributes(const Entry& entry) {
    const std::int64_t time = entry.modified.time_since_epoch().count();
    if (kind == Kind::folder) {
      modified = std::max(modified, time);
    } else if (((mode | entry.mode) & kTimeGiven) != 0) {
      modified = time;
    }
    mode = entry.mode;
  }
};

Result<std::unique_ptr<NodeTable>> NodeTable::open(const Fd& memory, Shape shape) {
  void* mapped = ::ftruncate(memory.get(), kMemoryBytes) != 0
                     ? MAP_FAILED
                     : ::mmap(nullptr, kMemoryBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE,
                              memory.get(), 0);
  if (mapped == MAP_FAILED) {
    return fail_errno("cannot map the table of inodes");
  }
  ::madvise(mapped, kMemoryBytes, MADV_DONTDUMP);
  std::unique_ptr<NodeTable> table(new NodeTable(static_cast<char*>(mapped), shape));
  Header& header = table->header();
  static_assert(sizeof(Header) == kUnitBytes);
  if (header.format == 0) {
    header.end = 1;
    header.created = WallClock::now().time_since_epoch().count();
    publish(header.format, kFormat);
  }
  if (header.format != kFormat) {
    return fail(ErrorKind::failed, "the mount was made by another release of Feedline. Mount it again");
  }
  table->rebuild(std::max<std::size_t>(kMinBuckets, std::bit_ceil(header.end * kUnitBytes / sizeof(Record))));
  return table;
}

NodeTable::~NodeTable() {
  ::munmap(memory_, kMemoryBytes);
}

Result<NodeId> NodeTable::remember(NodeId parent, const Entry& entry) {
  const MutexLock lock(mutex_);
  Place place = *slot_of(parent, entry.name);
  if (place != 0 && !label_of(at(place)).describes(entry)) {
    unlink(at(std::exchange(place, 0)));
  }
  if (place == 0) {
    if (named_ >= buckets_.size()) {
      rebuild(2 * buckets_.size());
    }
    place = FL_TRY(make_record(parent, entry));
    *slot_of(parent, entry.name) = place;
    ++named_;
    publish(at(place).state, State::named);
  }
  at(place).take_attributes(entry);
  ++at(place).lookups;
  return id_of(place);
}

bool NodeTable::remember_again(NodeId id) {
  const MutexLock lock(mutex_);
  Record* record = live(id);
  return record != nullptr && ++record->lookups > 0;
}

Result<> NodeTable::relabel(NodeId id, NodeId parent, const Entry& entry) {
  const MutexLock lock(mutex_);
  Record* record = live(id);
  if (record == nullptr) {
    return {};
  }
  record->mode = entry.mode;
  record->modified = entry.modified.time_since_epoch().count();
  const Place holder = *slot_of(parent, entry.name);
  if (holder == static_cast<Place>(id) && label_of(*record).describes(entry)) {
    return {};
  }
  const Place label = FL_TRY(make_record(parent, entry));
  publish(at(label).state, State::label);
  if (holder != 0 && holder != static_cast<Place>(id)) {
    unlink(at(holder));
  }
  if (record->state == State::named) {
    *slot_of(label_of(*record).parent, label_of(*record).name()) = record->next;
    --named_;
  }
  const Place old_label = record->label;
  publish(record->label, label);
  publish(record->state, State::named);
  record->next = 0;
  *slot_of(parent, entry.name) = static_cast<Place>(id);
  ++named_;
  give_back(old_label);
  return {};
}

NodeId NodeTable::child(NodeId parent, std::string_view name) {
  const MutexLock lock(mutex_);
  return id_of(*slot_of(parent, name));
}

std::vector<std::pair<NodeId, Entry>> NodeTable::children(NodeId parent) {
  std::vector<std::pair<NodeId, Entry>> found;
  const MutexLock lock(mutex_);
  for (Place place = 1; place < header().end; place += at(place).units) {
    if (Record* record = live(id_of(place)); record != nullptr && label_of(*record).parent == parent) {
      found.emplace_back(id_of(place), record->entry(label_of(*record)));
    }
  }
  return found;
}

std::uint64_t NodeTable::lookups(NodeId id) {
  const MutexLock lock(mutex_);
  const Record* record = live(id);
  return record != nullptr ? record->lookups : 0;
}

NodeId NodeTable::at_path(NodeId root, std::string_view path) {
  NodeId id = root;
  for (const std::string_view name : split(path, '/')) {
    id = name.empty() ? id : child(id, name);
  }
  return id;
}

void NodeTable::set_attributes(NodeId id, std::uint16_t mode, WallTime modified) {
  const MutexLock lock(mutex_);
  if (Record* record = live(id)) {
    record->mode = mode;
    record->modified = modified.time_since_epoch().count();
  } else if (id == kRootNode) {
    root_.mode = mode;
    root_.modified = modified;
  }
}

WallTime NodeTable::modified(NodeId id) {
  const MutexLock lock(mutex_);
  const Record* record = live(id);
  return record != nullptr ? WallTime(Duration(record->modified)) : root_.modified;
}

std::optional<Opens> NodeTable::forget(NodeId id, std::uint64_t count) {
  const MutexLock lock(mutex_);
  Record* record = live(id);
  if (record == nullptr) {
    return std::nullopt;
  }
  record->lookups -= std::min(count, record->lookups);
  if (record->lookups > 0) {
    return std::nullopt;
  }
  unlink(*record);
  give_back(static_cast<Place>(id));
  give_back(record->label);
  return record->opens;
}

std::optional<Node> NodeTable::find(NodeId id) {
  const MutexLock lock(mutex_);
  return describe(id);
}

void NodeTable::set_opens(NodeId id, const Opens& opens) {
  const MutexLock lock(mutex_);
  if (Record* record = live(id)) {
    record->opens = opens;
  }
}

std::uint32_t NodeTable::count_open(NodeId id, int change) {
  const MutexLock lock(mutex_);
  Record* record = live(id);
  return record == nullptr
             ? 0
             : record->opens.cached = std::max(static_cast<int>(record->opens.cached) + change, 0);
}

void NodeTable::retire(NodeId id) {
  const MutexLock lock(mutex_);
  if (Record* record = live(id)) {
    unlink(*record);
  }
}

void NodeTable::for_each(const std::function<void(NodeId id, const Node& node)>& visit) {
  MutexLock lock(mutex_);
  for (Place place = 1; place < header().end; place += at(place).units) {
    const NodeId id = id_of(place);
    if (const std::optional<Node> node = describe(id)) {
      lock.unlock();
      visit(id, *node);
      lock.lock();
    }
  }
}

WallTime NodeTable::created() const {
  return WallTime(Duration(header().created));
}

NodeTable::Header& NodeTable::header() const {
  return *reinterpret_cast<Header*>(memory_);
}

NodeTable::Record& NodeTable::at(Place place) const {
  return *reinterpret_cast<Record*>(memory_ + (place * kUnitBytes));
}

NodeTable::Record* NodeTable::live(NodeId id) const {
  const auto place = static_cast<Place>(id);
  const auto uses = static_cast<std::uint32_t>(id >> kPlaceBits);
  const bool exists = uses > 0 && place > 0 && place < header().end;
  const bool is_node = exists && (at(place).state == State::named || at(place).state == State::retired);
  return is_node && at(place).uses == uses ? &at(place) : nullptr;
}

NodeTable::Record& NodeTable::label_of(Record& record) const {
  return record.label != 0 ? at(record.label) : record;
}

NodeId NodeTable::id_of(Place place) const {
  return place != 0 ? (NodeId{at(place).uses} << kPlaceBits) | place : 0;
}

/// Its state is still `free`.
Result<NodeTable::Place> NodeTable::make_record(NodeId parent, const Entry& entry) {
  const Place place = FL_TRY(allocate(entry.name.size() + entry.version.size()));
  Record& record = at(place);
  record = {.uses = record.uses + 1,
            .parent = parent,
            .size = entry.size,
            .modified = entry.modified.time_since_epoch().count(),
            .mode = entry.mode,
            .units = record.units,
            .name_bytes = static_cast<std::uint8_t>(entry.name.size()),
            .version_bytes = static_cast<std::uint8_t>(entry.version.size()),
            .kind = entry.kind};
  std::ranges::copy(entry.version, std::ranges::copy(entry.name, record.text()).out);
  return place;
}

void NodeTable::give_back(Place place) {
  if (place != 0) {
    publish(at(place).state, State::free);
    at(place).next = std::exchange(free_[at(place).units], place);
  }
}

std::optional<Node> NodeTable::describe(NodeId id) const {
  if (id == kRootNode) {
    return Node{.entry = root_};
  }
  Record* record = live(id);
  if (record == nullptr) {
    return std::nullopt;
  }
  Record* label = &label_of(*record);
  Node node{.parent = label->parent,
            .entry = record->entry(*label),
            .opens = record->opens,
            .named = record->state == State::named};
  const auto is_root = [&] { return shape_ == Shape::forest && label->parent == kRootNode; };
  if (is_root()) {
    return Node{.root = id,
                .entry = {.kind = Kind::folder, .modified = node.entry.modified, .mode = node.entry.mode}};
  }
  // The kernel keeps the folders above a file that is in use.
  for (NodeId above = label->parent; above != kRootNode; above = label->parent) {
    record = live(above);
    if (record == nullptr) {
      return std::nullopt;
    }
    label = &label_of(*record);
    if (is_root()) {
      node.root = above;
    } else {
      node.folder.insert(0, 1, '/').insert(0, label->name());
    }
  }
  return node;
}

/// The link that leads to the node of this name, or that ends its chain.
NodeTable::Place* NodeTable::slot_of(NodeId parent, std::string_view name) {
  Place* slot = &buckets_[hash64(name, parent) % buckets_.size()];
  while (*slot != 0 && (label_of(at(*slot)).parent != parent || label_of(at(*slot)).name() != name)) {
    slot = &at(*slot).next;
  }
  return slot;
}

void NodeTable::unlink(Record& record) {
  if (record.state == State::named) {
    *slot_of(label_of(record).parent, label_of(record).name()) = record.next;
    --named_;
    publish(record.state, State::retired);
  }
}

Result<NodeTable::Place> NodeTable::allocate(std::size_t text_bytes) {
  const auto units = static_cast<std::uint8_t>(divide_up(sizeof(Record) + text_bytes, kUnitBytes));
  if (const Place place = free_[units]; place != 0) {
    free_[units] = at(place).next;
    return place;
  }
  const Place place = header().end;
  if ((place + units) * kUnitBytes > kMemoryBytes) {
    return fail(ErrorKind::too_large, "the kernel remembers more files of one mount than the limit");
  }
  at(place).units = units;
  publish<Place>(header().end, place + units);
  return place;
}

void NodeTable::rebuild(std::size_t buckets) {
  buckets_.assign(buckets, 0);
  free_.assign(UCHAR_MAX + 1, 0);
  named_ = 0;
  for (Place place = 1; place < header().end; place += at(place).units) {
    Record& record = at(place);
    if (record.state == State::free) {
      record.next = std::exchange(free_[record.units], place);
    } else if (record.state == State::named) {
      Record& label = label_of(record);
      record.next = std::exchange(buckets_[hash64(label.name(), label.parent) % buckets], place);
      ++named_;
    }
  }
}

}  // namespace feedline
