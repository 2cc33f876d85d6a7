#include "inodes/inode_table.h"

#include "inodes/inode_tree.h"
#include "inodes/table_conversion.h"

namespace feedline {
namespace {

constexpr unsigned kOffsetBits = 32;

/// A count that has reached this no longer says how many lookups there were. Only a `forget` of at least as
/// many frees the inode.
constexpr std::uint32_t kMaxLookups = UINT32_MAX;

/// A pass over a folder's children takes the lock for this many at a time.
constexpr std::size_t kChildrenPerLock = 256;

std::unexpected<Error> table_is_full() {
  return fail(ErrorKind::too_large, "the kernel remembers more files of one mount than the limit");
}

InodeId id_of(RecordOffset offset, const InodeRecord& record) {
  return record.is_inode() ? (InodeId{record.generation} << kOffsetBits) | offset : kRootInode;
}

ListingEntry entry_of(const InodeRecord& record, const RecordText& text) {
  ListingEntry entry{.name = std::string(text.name()),
                     .kind = record.kind,
                     .version = text.version(),
                     .size = record.size,
                     .modified = WallTime(Duration(record.modified)),
                     .mode = record.mode};
  unpack_optional_fields(text.optional_fields(), entry);
  return entry;
}

/// A file's time is updated only if someone set it explicitly. The bucket's time for a file that we wrote
/// differs slightly from ours, and the file's time should not change by itself.
void merge_attributes(InodeRecord& record, const ListingEntry& entry) {
  const std::int64_t time = entry.modified.time_since_epoch().count();
  if (record.is_folder()) {
    record.modified = std::max(record.modified, time);
  } else if (((record.mode | entry.mode) & kTimeGiven) != 0) {
    record.modified = time;
  }
  record.mode = entry.mode;
}

void count_lookup(InodeRecord& record) {
  record.lookups += record.lookups < kMaxLookups ? 1 : 0;
}

struct RecordCopy {
  InodeRecord record;
  RecordText text;
  OpenState opens;
};

/// Reads a record without the lock. Nothing if it has changed meanwhile, or if `is_expected` says that the
/// offset may no longer be that of the record in question.
template <class IsExpected>
std::optional<RecordCopy> copy_record(const InodeRecords& records, RecordOffset offset,
                                      IsExpected is_expected) {
  const InodeRecords::Watch watch = records.watch(offset);
  const InodeRecord record = records.get(offset);
  if (!watch.is_unchanged() || !is_expected(record)) {
    return std::nullopt;
  }
  const RecordCopy copy{
      .record = record, .text = records.text_of(offset, record), .opens = open_state_of(records, record)};
  return watch.is_unchanged() ? std::optional(copy) : std::nullopt;
}

}  // namespace

/// Holds the table's lock, and commits at the end of its scope.
class FL_THREAD_ANNOTATION(scoped_lockable) InodeTable::Transaction {
 public:
  explicit Transaction(InodeTable& table) FL_THREAD_ANNOTATION(acquire_capability(table.mutex_))
      : lock_(table.mutex_), memory_(*table.memory_) {}
  Transaction(Transaction&&) = delete;
  ~Transaction() FL_THREAD_ANNOTATION(release_capability()) { memory_.commit(); }

 private:
  const MutexLock lock_;
  InodeMemory& memory_;
};

Result<std::unique_ptr<InodeTable>> InodeTable::open(const Fd& memory, Shape shape) {
  std::unique_ptr<InodeTable> table(new InodeTable(FL_TRY(InodeMemory::map(memory)), shape));
  if (table->memory_->needs_conversion()) {
    convert_table(*table->memory_, *table->records_, *table->tree_);
  }
  return table;
}

InodeTable::InodeTable(std::unique_ptr<InodeMemory> memory, Shape shape)
    : shape_(shape),
      memory_(std::move(memory)),
      records_(std::make_unique<InodeRecords>(*memory_)),
      tree_(std::make_unique<InodeTree>(*memory_, *records_)) {}

InodeTable::~InodeTable() = default;

Result<InodeId> InodeTable::add_lookup(InodeId parent, const ListingEntry& entry) {
  const RecordText text(entry);
  const Transaction transaction(*this);
  const RecordOffset folder = folder_offset(parent);
  if (folder == 0) {
    return fail(ErrorKind::stale, "its folder is gone");
  }
  RecordOffset offset = tree_->linked_child(folder, entry.name);
  if (offset != 0) {
    InodeRecord known = records_->get(offset);
    const RecordText known_text = records_->text_of(offset, known);
    if (known.kind == entry.kind && known.size == entry.size && known_text.has_name_and_version_of(text)) {
      merge_attributes(known, entry);
      count_lookup(known);
      records_->set(offset, known);
      if (known_text.optional_fields() != text.optional_fields()) {
        // The source doesn't keep the time of each change.
        const WallTime changed = std::max(entry.changed, entry_of(known, known_text).changed);
        set_optional_fields(offset, pack_optional_fields({.owner = entry.owner, .changed = changed}));
      }
      return id_of(offset, known);
    }
    unlink(offset);
  }
  const InodeRecord record{.generation = tree_->next_generation(),
                           .parent = folder,
                           .lookups = 1,
                           .size = entry.size,
                           .modified = entry.modified.time_since_epoch().count(),
                           .mode = entry.mode,
                           .kind = entry.kind,
                           .state = RecordState::linked};
  offset = records_->allocator().is_nearly_full() ? 0 : records_->add(record, text);
  if (offset == 0) {
    return table_is_full();
  }
  tree_->attach(offset);
  return id_of(offset, record);
}

bool InodeTable::add_lookup_by_id(InodeId id) {
  const Transaction transaction(*this);
  const RecordOffset offset = live_offset(id);
  if (offset != 0) {
    records_->update(offset, count_lookup);
  }
  return offset != 0;
}

std::optional<OpenState> InodeTable::forget(InodeId id, std::uint64_t count) {
  const Transaction transaction(*this);
  const RecordOffset offset = live_offset(id);
  if (offset == 0) {
    return std::nullopt;
  }
  InodeRecord record = records_->get(offset);
  if (count < record.lookups) {
    record.lookups -= record.lookups < kMaxLookups ? static_cast<std::uint32_t>(count) : 0;
    records_->set(offset, record);
    return std::nullopt;
  }
  const OpenState opens = open_state_of(*records_, record);
  set_open_state(*records_, *tree_, offset, {});
  tree_->detach(offset);
  records_->update(offset, [](InodeRecord& forgotten) {
    forgotten.parent = 0;
    forgotten.state = RecordState::forgotten;
  });
  free_if_unused(offset);
  free_if_unused(record.parent);
  return opens;
}

Result<> InodeTable::rebind(InodeId id, InodeId parent, const ListingEntry& entry) {
  const RecordText text(entry);
  const Transaction transaction(*this);
  const RecordOffset offset = live_offset(id);
  if (offset == 0) {
    return {};
  }
  const RecordOffset folder = folder_offset(parent);
  if (folder == 0) {
    return fail(ErrorKind::stale, "its folder is gone");
  }
  const InodeRecord before = records_->get(offset);
  const RecordText old_text = records_->text_of(offset, before);
  const bool has_new_text = old_text != text;
  const RecordOffset alias = has_new_text ? records_->add({.state = RecordState::other}, text) : before.alias;
  if (has_new_text && alias == 0) {
    return table_is_full();
  }
  if (const RecordOffset holder = tree_->linked_child(folder, entry.name); holder != 0 && holder != offset) {
    unlink(holder);
  }
  const bool moves = before.parent != folder || old_text.name() != text.name();
  if (moves) {
    if (before.is_folder()) {
      ++folder_changes_;
    }
    tree_->detach(offset);
  }
  records_->update(offset, [&](InodeRecord& record) {
    record.parent = folder;
    record.alias = alias;
    record.size = entry.size;
    record.modified = entry.modified.time_since_epoch().count();
    record.mode = entry.mode;
    record.state = RecordState::linked;
  });
  if (moves) {
    tree_->attach(offset);
    free_if_unused(before.parent);
  }
  records_->free(has_new_text ? before.alias : 0);
  return {};
}

void InodeTable::unlink_name(InodeId id) {
  const Transaction transaction(*this);
  if (const RecordOffset offset = live_offset(id); offset != 0) {
    unlink(offset);
  }
}

void InodeTable::set_attributes(InodeId id, const ListingEntry& entry) {
  const Transaction transaction(*this);
  if (const RecordOffset offset = id == kRootInode ? tree_->root() : live_offset(id); offset != 0) {
    records_->update(offset, [&](InodeRecord& record) {
      record.mode = entry.mode;
      record.modified = entry.modified.time_since_epoch().count();
    });
    set_optional_fields(offset, pack_optional_fields(entry));
  }
}

void InodeTable::set_opens(InodeId id, const OpenState& opens) {
  const Transaction transaction(*this);
  if (const RecordOffset offset = live_offset(id); offset != 0) {
    set_open_state(*records_, *tree_, offset, opens);
  }
}

std::uint32_t InodeTable::count_open(InodeId id, int change) {
  const Transaction transaction(*this);
  const RecordOffset offset = live_offset(id);
  if (offset == 0) {
    return 0;
  }
  OpenState opens = open_state_of(*records_, records_->get(offset));
  opens.cached = std::max(static_cast<int>(opens.cached) + change, 0);
  set_open_state(*records_, *tree_, offset, opens);
  return opens.cached;
}

std::optional<Inode> InodeTable::find(InodeId id) {
  if (Attempt inode = describe(id)) {
    return *std::move(inode);
  }
  const MutexLock lock(mutex_);
  return *describe(id);
}

WallTime InodeTable::modified(InodeId id) {
  const MutexLock lock(mutex_);
  const RecordOffset offset = live_offset(id);
  return WallTime(Duration(records_->get(offset != 0 ? offset : tree_->root()).modified));
}

std::uint64_t InodeTable::lookups(InodeId id) {
  const MutexLock lock(mutex_);
  const RecordOffset offset = live_offset(id);
  return offset != 0 ? records_->get(offset).lookups : 0;
}

InodeId InodeTable::child(InodeId parent, std::string_view name) {
  const MutexLock lock(mutex_);
  const RecordOffset folder = folder_offset(parent);
  const RecordOffset offset = folder != 0 ? tree_->linked_child(folder, name) : 0;
  return offset != 0 ? id_of(offset, records_->get(offset)) : 0;
}

InodeId InodeTable::at_path(InodeId root, std::string_view path) {
  InodeId id = root;
  for (const std::string_view name : split(path, '/')) {
    id = name.empty() ? id : child(id, name);
  }
  return id;
}

std::vector<std::pair<InodeId, ListingEntry>> InodeTable::children(InodeId parent) {
  std::vector<std::pair<InodeId, ListingEntry>> found;
  for_each_child(parent, [&](InodeId id) {
    const MutexLock lock(mutex_);
    if (const RecordOffset offset = live_offset(id); offset != 0) {
      const InodeRecord record = records_->get(offset);
      found.emplace_back(id, entry_of(record, records_->text_of(offset, record)));
    }
  });
  // A folder's list begins with its newest child.
  std::ranges::reverse(found);
  return found;
}

void InodeTable::for_each_open(const Visitor& visit) {
  std::vector<InodeId> ids;
  {
    const MutexLock lock(mutex_);
    for (RecordOffset state = tree_->first_open_state(); state != 0;
         state = records_->get(state).next_sibling) {
      const RecordOffset offset = records_->get(state).parent;
      ids.push_back(id_of(offset, records_->get(offset)));
    }
  }
  for (const InodeId id : ids) {
    if (const std::optional<Inode> inode = find(id)) {
      visit(id, *inode);
    }
  }
}

void InodeTable::for_each_on_path(InodeId root, std::string_view path, const Visitor& visit) {
  std::vector<InodeId> folders = {root};
  const auto visit_and_collect = [&](InodeId id) {
    if (const std::optional<Inode> inode = find(id)) {
      if (inode->entry.kind == EntryKind::folder) {
        folders.push_back(id);
      }
      visit(id, *inode);
    }
  };
  for (const std::string_view name : split(path, '/')) {
    if (!name.empty()) {
      std::ranges::for_each(children_named(std::exchange(folders, {}), name), visit_and_collect);
    }
  }
  while (!folders.empty()) {
    const InodeId folder = folders.back();
    folders.pop_back();
    for_each_child(folder, visit_and_collect);
  }
}

WallTime InodeTable::created() const {
  return memory_->created();
}

InodeTable::RecordOffset InodeTable::live_offset(InodeId id) const {
  const auto offset = static_cast<RecordOffset>(id);
  if (id == kRootInode || offset == 0 || !records_->allocator().is_start_of_record(offset)) {
    return 0;
  }
  return id_of(offset, records_->get(offset)) == id ? offset : 0;
}

InodeTable::RecordOffset InodeTable::folder_offset(InodeId id) const {
  const RecordOffset offset = id == kRootInode ? tree_->root() : live_offset(id);
  return offset != 0 && records_->get(offset).is_folder() ? offset : 0;
}

InodeTable::Attempt InodeTable::describe(InodeId id) const {
  Attempt gone(std::in_place);
  const std::uint64_t changes = folder_changes_;
  const RecordOffset top = tree_->root();
  RecordOffset offset = id == kRootInode ? top : live_offset(id);
  if (offset == 0) {
    return gone;
  }
  std::optional<RecordCopy> copy =
      copy_record(*records_, offset, [&](const InodeRecord& record) { return id_of(offset, record) == id; });
  if (!copy) {
    return std::nullopt;
  }
  Inode inode{.entry = entry_of(copy->record, copy->text),
              .opens = copy->opens,
              .is_linked = copy->record.state != RecordState::unlinked};
  const auto is_source_root = [&] { return shape_ == Shape::forest && copy->record.parent == top; };
  if (offset == top || is_source_root()) {
    inode.entry.name.clear();
    inode.entry.version.clear();
    inode.entry.kind = EntryKind::folder;
    return Inode{.root = id, .entry = std::move(inode.entry)};
  }
  // The kernel doesn't forget the ancestors of a file that is in use.
  for (offset = copy->record.parent; offset != top; offset = copy->record.parent) {
    if (offset == 0) {
      return gone;
    }
    copy = copy_record(*records_, offset, [&](const InodeRecord&) { return changes == folder_changes_; });
    if (!copy) {
      return std::nullopt;
    }
    if (!copy->record.is_inode()) {
      return gone;
    }
    inode.parent = inode.parent != 0 ? inode.parent : id_of(offset, copy->record);
    if (is_source_root()) {
      inode.root = id_of(offset, copy->record);
    } else {
      inode.folder.insert(0, 1, '/').insert(0, copy->text.name());
    }
  }
  inode.parent = std::max(inode.parent, kRootInode);
  return inode;
}

std::vector<InodeId> InodeTable::children_named(const std::vector<InodeId>& parents, std::string_view name) {
  std::vector<InodeId> ids;
  const MutexLock lock(mutex_);
  for (const InodeId parent : parents) {
    tree_->for_each_named(folder_offset(parent), name, [&](RecordOffset offset, const InodeRecord& record) {
      ids.push_back(id_of(offset, record));
      return true;
    });
  }
  return ids;
}

void InodeTable::for_each_child(InodeId parent, const std::function<void(InodeId id)>& visit) {
  const MutexLock lock(mutex_);
  const auto cursor = tree_->open_cursor(folder_offset(parent));
  for (std::vector<InodeId> ids; *cursor != 0; ids.clear()) {
    while (*cursor != 0 && ids.size() < kChildrenPerLock) {
      const InodeRecord record = records_->get(*cursor);
      ids.push_back(id_of(std::exchange(*cursor, record.next_sibling), record));
    }
    const MutexUnlock unlock(mutex_);
    std::ranges::for_each(ids, visit);
  }
  tree_->close_cursor(cursor);
}

void InodeTable::unlink(RecordOffset offset) {
  records_->update(offset, [](InodeRecord& record) { record.state = RecordState::unlinked; });
}

void InodeTable::set_optional_fields(RecordOffset offset, std::string_view fields) {
  const InodeRecord before = records_->get(offset);
  const RecordText text = records_->text_of(offset, before);
  if (text.optional_fields() == fields) {
    return;
  }
  if (const RecordOffset alias =
          records_->add({.state = RecordState::other}, {text.name(), text.version(), fields});
      alias != 0) {
    records_->update(offset, [&](InodeRecord& record) { record.alias = alias; });
    records_->free(before.alias);
  }
}

void InodeTable::free_if_unused(RecordOffset offset) {
  const InodeRecord record = offset != 0 ? records_->get(offset) : InodeRecord{};
  if (record.state == RecordState::forgotten && record.attached == 0) {
    if (record.is_folder()) {
      ++folder_changes_;
    }
    records_->free(offset);
    records_->free(record.alias);
  }
}

}  // namespace feedline
