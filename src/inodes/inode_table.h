// This folder is the inode table: the inodes that the kernel knows of a FUSE mount. It lies in shared memory
// that outlives the worker, so that a new worker can go on serving the mount.
//
// An inode's number is its record's offset in the memory and a generation, so it needs no index. Generations
// come from one counter, so a number can't recur within 2^32 new inodes. When someone else replaces an
// object, the new version is a new inode. Our own writes and renames preserve the inode, and give it an alias
// record with the new name and version.
//
// InodeMemory makes each change a transaction, RecordAllocator places the records, and InodeTree links them.
// docs/disk-formats.md has the layout.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "inodes/open_state.h"
#include "metadata/listing.h"
#include "os/fd.h"

namespace feedline {

class InodeMemory;

using InodeId = std::uint64_t;
inline constexpr InodeId kRootInode = 1;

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

/// Thread-safe. One process at a time may use the memory. Changes take one lock for a moment, and `find`,
/// which every request calls, takes none unless it meets a change of the inode or of a folder.
class InodeTable {
 public:
  /// In a forest, each child of kRootInode is the root of a source.
  enum class Shape : std::uint8_t { tree, forest };

  /// It may use the table.
  using Visitor = std::function<void(InodeId id, const Inode& inode)>;

  /// `memory` is an empty file, or one that an earlier table used. The time that this takes doesn't depend on
  /// the number of inodes, unless the table has an earlier format.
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

  /// Gives the inode the entry's mode, owner and times.
  void set_attributes(InodeId id, const ListingEntry& entry);
  WallTime modified(InodeId id);

  /// The inode to which a name resolves, or 0.
  InodeId child(InodeId parent, std::string_view name);

  /// The inode to which a path below `root` resolves, or 0.
  InodeId at_path(InodeId root, std::string_view path);

  /// The inodes in a folder, linked or not.
  std::vector<std::pair<InodeId, ListingEntry>> children(InodeId parent);

  std::uint64_t lookups(InodeId id);

  /// Gives an inode a new parent, name and version. Another inode with that name is unlinked.
  Result<> rebind(InodeId id, InodeId parent, const ListingEntry& entry);

  /// Detaches the inode from its name, so that the next `add_lookup` of that name creates a new inode.
  void unlink_name(InodeId id);

  /// Visits the inodes whose open state isn't zero.
  void for_each_open(const Visitor& visit);

  /// Visits the inodes that a path below `root` passes through or ends at, and all beneath those at its end,
  /// linked or not. It may miss those that are added or renamed meanwhile.
  void for_each_on_path(InodeId root, std::string_view path, const Visitor& visit);

  /// When the memory was first used.
  [[nodiscard]] WallTime created() const;

 private:
  class Transaction;
  using RecordOffset = std::uint32_t;

  /// What a reader without the lock gets: nothing if it met a change. With the lock there is always a value.
  using Attempt = std::optional<std::optional<Inode>>;

  InodeTable(std::unique_ptr<InodeMemory> memory, Shape shape);

  // These need no lock.
  [[nodiscard]] RecordOffset live_offset(InodeId id) const;  ///< 0 if the inode is gone, or is kRootInode.
  [[nodiscard]] Attempt describe(InodeId id) const;

  /// 0 if the inode is gone, or is no folder.
  [[nodiscard]] RecordOffset folder_offset(InodeId id) const FL_REQUIRES(mutex_);
  void unlink(RecordOffset offset) FL_REQUIRES(mutex_);

  /// It may free a record, so the transaction must add none after it. A full table keeps the earlier fields.
  void set_optional_fields(RecordOffset offset, std::string_view fields) FL_REQUIRES(mutex_);

  /// Frees the record of a forgotten inode, unless it still has children.
  void free_if_unused(RecordOffset offset) FL_REQUIRES(mutex_);

  std::vector<InodeId> children_named(const std::vector<InodeId>& parents, std::string_view name);
  void for_each_child(InodeId parent, const std::function<void(InodeId id)>& visit);

  const Shape shape_;
  const std::unique_ptr<InodeMemory> memory_;
  const std::unique_ptr<InodeRecords> records_;
  const std::unique_ptr<InodeTree> tree_;

  /// Counts the folders that have been moved or freed, since a path that was read meanwhile may be wrong.
  std::atomic<std::uint64_t> folder_changes_ = 0;

  alignas(64) Mutex mutex_;  // Held for every change of the memory.
};

}  // namespace feedline
