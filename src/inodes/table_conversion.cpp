#include "inodes/table_conversion.h"

#include <algorithm>

#include "inodes/inode_table.h"

namespace feedline {
namespace {

enum class OldState : std::uint8_t { free, linked, unlinked, alias };

/// A record of format 1. Its name and its version follow it.
struct OldRecord {
  std::uint32_t generation;
  RecordOffset next;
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
  OldState state;

  [[nodiscard]] bool is_inode() const { return state == OldState::linked || state == OldState::unlinked; }
};

static_assert(sizeof(InodeRecord) <= sizeof(OldRecord),
              "a record must fit the place of the one that it replaces");

class OldTable {
 public:
  explicit OldTable(const InodeMemory& memory) : memory_(memory), end_(memory.end_of_old_records()) {}

  [[nodiscard]] OldRecord at(RecordOffset offset) const {
    return memory_.load<OldRecord>(offset * InodeMemory::kUnitBytes);
  }

  [[nodiscard]] RecordText text_at(RecordOffset offset) const {
    const OldRecord record = at(offset);
    std::vector<InodeMemory::Word> words(
        divide_up(std::size_t{record.name_bytes} + record.version_bytes, sizeof(InodeMemory::Word)));
    memory_.load_words((offset * InodeMemory::kUnitBytes) + sizeof(OldRecord), words);
    const std::string_view text = bytes_of(words);
    return {text.substr(0, record.name_bytes), text.substr(record.name_bytes, record.version_bytes)};
  }

  /// The offset of the folder with this number, or 0 if it is gone.
  [[nodiscard]] RecordOffset folder_offset(InodeId id) const {
    const auto offset = static_cast<RecordOffset>(id);
    const OldRecord record = offset > 0 && offset < end_ ? at(offset) : OldRecord{};
    return record.is_inode() && record.kind == EntryKind::folder && record.generation == id >> 32U ? offset
                                                                                                   : 0;
  }

  template <class Visit>
  void for_each_record(Visit visit) const {
    for (RecordOffset offset = 1; offset < end_;) {
      const OldRecord record = at(offset);
      visit(offset, record);
      offset += record.units;
    }
  }

 private:
  const InodeMemory& memory_;
  const RecordOffset end_;
};

InodeRecord converted(const OldRecord& old, std::uint64_t size) {
  return {.generation = old.generation,
          .lookups = static_cast<std::uint32_t>(std::min<std::uint64_t>(old.lookups, UINT32_MAX)),
          .size = size,
          .modified = old.modified,
          .mode = old.mode,
          .kind = old.kind,
          .state = old.state == OldState::linked ? RecordState::linked : RecordState::unlinked};
}

}  // namespace

void convert_table(InodeMemory& memory, InodeRecords& records, InodeTree& tree) {
  const OldTable table(memory);
  std::uint32_t generation = 0;
  records.allocator().begin_conversion(memory.end_of_old_records());
  table.for_each_record([&](RecordOffset offset, const OldRecord& old) {
    generation = std::max(generation, old.generation);
    if (old.is_inode()) {
      records.add_at(offset, converted(old, old.alias != 0 ? table.at(old.alias).size : old.size),
                     old.alias != 0 ? RecordText("", "") : table.text_at(offset));
      memory.commit();
    }
  });
  records.allocator().free_unused_blocks();
  tree.initialize(generation);

  table.for_each_record([&](RecordOffset offset, const OldRecord& old) {
    if (!old.is_inode()) {
      return;
    }
    if (old.alias != 0) {
      const RecordOffset alias = records.add({.state = RecordState::other}, table.text_at(old.alias));
      records.update(offset, [&](InodeRecord& record) { record.alias = alias; });
    }
    const InodeId parent = old.alias != 0 ? table.at(old.alias).parent : old.parent;
    if (const RecordOffset folder = parent == kRootInode ? tree.root() : table.folder_offset(parent);
        folder != 0) {
      records.update(offset, [&](InodeRecord& record) { record.parent = folder; });
      tree.attach(offset);
    }
    set_open_state(records, tree, offset, old.opens);
    memory.commit();
  });
  memory.finish_conversion();
}

}  // namespace feedline
