// The inodes that the kernel knows, in shared memory that outlives the worker.
//
// A node's number is its place in the memory and a count of that place's uses, so it needs no index and is
// never given twice. Another's version of an object is another node, while our own writes and renames give a
// node a new label. Each change takes effect with one store, so a kill at any point leaves at worst a count
// too high, which only keeps a node for longer. docs/disk-formats.md has the layout.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "metadata/listing.h"
#include "os/fd.h"

namespace feedline {

using InodeId = std::uint64_t;
inline constexpr InodeId kRootInode = 1;

/// How the kernel has a large file open. It can't have it open in both ways at once.
struct OpenState {
  std::uint32_t cached = 0;
  std::uint32_t passthrough = 0;
  std::int32_t backing_id = 0;
  std::uint32_t backing_tag = 0;  ///< Tells the backing file from a later copy of the object.
};

/// A root has no parent and no name.
struct Inode {
  InodeId root = kRootInode;  ///< The top folder of its source.
  InodeId parent = 0;
  std::string folder;  ///< The prefix of the folder that holds it, below the root.
  ListingEntry entry;
  OpenState opens;
  bool is_linked = true;  ///< Its name still leads to it.

  /// Of a folder, below the root.
  [[nodiscard]] std::string prefix() const { return parent == 0 ? "" : folder + entry.name + '/'; }
};

/// A name that the kernel is being told of. Its node is 0 if there is nothing of that name.
struct LookupResult {
  InodeId id = 0;
  ListingEntry entry;
  Duration valid_for = 0s;
};

/// Takes the entries of a folder until it is full.
struct FolderSink {
  std::function<bool(const std::string& name)> has_room;
  std::function<void(const LookupResult& lookup, std::uint64_t position)> add;
};

/// Thread-safe. One process at a time may use the memory.
class InodeTable {
 public:
  /// In a forest, each child of kRootNode is the root of a source.
  enum class Shape : std::uint8_t { tree, forest };

  /// `memory` is an empty file, or one that an earlier table used.
  static Result<std::unique_ptr<InodeTable>> open(const Fd& memory, Shape shape = Shape::tree);
  InodeTable(InodeTable&&) = delete;
  ~InodeTable();

  /// The node of this entry, which the kernel now knows once more.
  Result<InodeId> add_lookup(InodeId parent, const ListingEntry& entry);

  /// Returns false if the node is gone.
  bool add_lookup_by_id(InodeId id);

  /// Returns the opens of a node that is gone with this.
  std::optional<OpenState> forget(InodeId id, std::uint64_t count);

  std::optional<Inode> find(InodeId id);
  void set_opens(InodeId id, const OpenState& opens);

  /// Changes the count of cached opens, and returns it.
  std::uint32_t count_open(InodeId id, int change);
  void set_attributes(InodeId id, std::uint16_t mode, WallTime modified);
  WallTime modified(InodeId id);

  /// The node to which a name leads, or 0.
  InodeId child(InodeId parent, std::string_view name);

  /// The same for a path below a root.
  InodeId at_path(InodeId root, std::string_view path);

  /// The nodes in a folder, named or not. It looks at every node.
  std::vector<std::pair<InodeId, ListingEntry>> children(InodeId parent);

  std::uint64_t lookups(InodeId id);

  /// Makes a node that of this entry. Another node of that name is retired.
  Result<> rebind(InodeId id, InodeId parent, const ListingEntry& entry);

  /// The next `remember` of its name gives another node.
  void unlink_name(InodeId id);

  /// The visitor may use the table.
  void for_each(const std::function<void(InodeId id, const Inode& inode)>& visit);

  /// When the memory was first used.
  [[nodiscard]] WallTime created() const;

 private:
  struct Header;
  struct InodeRecord;

  /// Counts from the start of the memory, in units of the records' alignment. 0 is none.
  using RecordOffset = std::uint32_t;

  InodeTable(char* memory, Shape shape) : memory_(memory), shape_(shape) {}

  [[nodiscard]] Header& header() const;
  [[nodiscard]] InodeRecord& at(RecordOffset offset) const;

  // These need mutex_.
  [[nodiscard]] InodeRecord* live(InodeId id) const;
  [[nodiscard]] std::optional<Inode> describe(InodeId id) const;
  [[nodiscard]] InodeRecord& alias_of(InodeRecord& record) const;
  [[nodiscard]] InodeId id_of(RecordOffset offset) const;
  Result<RecordOffset> make_record(InodeId parent, const ListingEntry& entry);
  void free_record(RecordOffset offset);
  RecordOffset* chain_link_of(InodeId parent, std::string_view name);
  void unlink(InodeRecord& record);
  Result<RecordOffset> allocate(std::size_t text_bytes);
  void rebuild(std::size_t buckets);

  char* const memory_;
  const Shape shape_;
  Mutex mutex_;                        // Guards the memory, and all of the below.
  std::vector<RecordOffset> buckets_;  // Chains of the named nodes, by a hash of parent and name.
  std::vector<RecordOffset> free_;     // Chains of free records, by size.
  std::size_t linked_count_ = 0;
  ListingEntry root_{.kind = EntryKind::folder};
};

}  // namespace feedline
