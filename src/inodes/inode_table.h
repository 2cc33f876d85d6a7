// This folder is the inode table: the inodes that the kernel knows of a FUSE mount. It lies in shared memory
// that outlives the worker, so that a new worker can go on serving the mount.
//
// An inode's number is its record's offset in the memory and that record's generation, so it needs no index
// and is never reused. When someone else replaces an object, the new version is a new inode. Our own writes
// and renames preserve the inode, and give it an alias record with the new name and version. Each change
// takes effect with one atomic store, so a crash at any point leaves at worst a lookup count too high, which
// only makes an inode live longer. docs/disk-formats.md has the layout.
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

/// How the kernel has a large file open: through its page cache, or with passthrough. It can't do both at
/// once.
struct OpenState {
  std::uint32_t cached = 0;
  std::uint32_t passthrough = 0;
  std::int32_t backing_id = 0;
  std::uint32_t backing_tag = 0;  ///< Distinguishes the backing file from a later copy of the object.
};

/// A root has no parent and no name.
struct Inode {
  InodeId root = kRootInode;  ///< The top folder of its source.
  InodeId parent = 0;
  std::string folder;  ///< The prefix of the folder that holds it, below the root.
  ListingEntry entry;
  OpenState opens;
  bool is_linked = true;  ///< Its name still resolves to this inode.

  /// A folder's own prefix, relative to its root.
  [[nodiscard]] std::string prefix() const { return parent == 0 ? "" : folder + entry.name + '/'; }
};

/// The result of looking up a name for the kernel. The ID is 0 if there is no such name.
struct LookupResult {
  InodeId id = 0;
  ListingEntry entry;
  Duration valid_for = 0s;
};

/// Receives the entries of a folder until the kernel's buffer is full.
struct FolderSink {
  std::function<bool(const std::string& name)> has_room;
  std::function<void(const LookupResult& lookup, std::uint64_t position)> add;
};

/// Thread-safe. One process at a time may use the memory.
class InodeTable {
 public:
  /// In a forest, each child of kRootInode is the root of a source.
  enum class Shape : std::uint8_t { tree, forest };

  /// `memory` is an empty file, or one that an earlier table used.
  static Result<std::unique_ptr<InodeTable>> open(const Fd& memory, Shape shape = Shape::tree);
  InodeTable(InodeTable&&) = delete;
  ~InodeTable();

  /// Finds or creates the entry's inode, and increments its lookup count.
  Result<InodeId> add_lookup(InodeId parent, const ListingEntry& entry);

  /// Increments the lookup count. Returns false if the inode is gone.
  bool add_lookup_by_id(InodeId id);

  /// Subtracts from the lookup count. If that reaches zero, frees the inode and returns its open state.
  std::optional<OpenState> forget(InodeId id, std::uint64_t count);

  std::optional<Inode> find(InodeId id);
  void set_opens(InodeId id, const OpenState& opens);

  /// Changes the count of cached opens, and returns it.
  std::uint32_t count_open(InodeId id, int change);
  void set_attributes(InodeId id, std::uint16_t mode, WallTime modified);
  WallTime modified(InodeId id);

  /// The inode to which a name resolves, or 0.
  InodeId child(InodeId parent, std::string_view name);

  /// The inode to which a path below `root` resolves, or 0.
  InodeId at_path(InodeId root, std::string_view path);

  /// The inodes in a folder, linked or not. It scans the whole table.
  std::vector<std::pair<InodeId, ListingEntry>> children(InodeId parent);

  std::uint64_t lookups(InodeId id);

  /// Gives an inode a new parent, name and version. Another inode with that name is unlinked.
  Result<> rebind(InodeId id, InodeId parent, const ListingEntry& entry);

  /// Detaches the inode from its name, so that the next `add_lookup` of that name creates a new inode.
  void unlink_name(InodeId id);

  /// The visitor may use the table.
  void for_each(const std::function<void(InodeId id, const Inode& inode)>& visit);

  /// When the memory was first used.
  [[nodiscard]] WallTime created() const;

 private:
  struct Header;
  struct InodeRecord;

  /// The offset of a record in the memory, in units of 16 bytes. 0 means no record.
  using RecordOffset = std::uint32_t;

  InodeTable(char* memory, Shape shape) : memory_(memory), shape_(shape) {}

  [[nodiscard]] Header& header() const;
  [[nodiscard]] InodeRecord& at(RecordOffset offset) const FL_REQUIRES(mutex_);

  [[nodiscard]] InodeRecord* live(InodeId id) const FL_REQUIRES(mutex_);  ///< Null if the inode is gone.
  [[nodiscard]] std::optional<Inode> describe(InodeId id) const FL_REQUIRES(mutex_);

  /// The record that holds the inode's current parent, name, version and size: its alias, or else itself.
  [[nodiscard]] InodeRecord& alias_of(InodeRecord& record) const FL_REQUIRES(mutex_);
  [[nodiscard]] InodeId id_of(RecordOffset offset) const FL_REQUIRES(mutex_);
  Result<RecordOffset> make_record(InodeId parent, const ListingEntry& entry) FL_REQUIRES(mutex_);
  void free_record(RecordOffset offset) FL_REQUIRES(mutex_);
  RecordOffset* chain_link_of(InodeId parent, std::string_view name) FL_REQUIRES(mutex_);
  void unlink(InodeRecord& record) FL_REQUIRES(mutex_);
  Result<RecordOffset> allocate(std::size_t text_bytes) FL_REQUIRES(mutex_);
  void rebuild(std::size_t buckets) FL_REQUIRES(mutex_);

  char* const memory_;
  const Shape shape_;
  Mutex mutex_;  // It also guards the records in memory_.
  // Hash chains of the linked inodes, by parent and name.
  std::vector<RecordOffset> buckets_ FL_GUARDED_BY(mutex_);
  std::vector<RecordOffset> free_ FL_GUARDED_BY(mutex_);  // Chains of free records, by size.
  std::size_t linked_count_ FL_GUARDED_BY(mutex_) = 0;
  ListingEntry root_ FL_GUARDED_BY(mutex_){.kind = EntryKind::folder};
};

}  // namespace feedline
