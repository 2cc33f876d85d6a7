// This folder holds what a writable mount shows in place of the source. Overlay owns the entries that hide
// listed names, and their files. OpenFiles owns the writes that are not yet committed. MergedTree lays the
// entries over the source's listings, for lookups. Nothing here uploads anything.

#pragma once

#include <ranges>
#include <unordered_map>

#include "metadata/listing_cache.h"
#include "write/journal/state_journal.h"

namespace feedline::writing {

/// Tells the inodes and handles of one mount of a source from those of any other.
inline std::int64_t mount_id_of(const InodeTable& inodes, InodeId root) {
  return inodes.created().time_since_epoch().count() ^ static_cast<std::int64_t>(root - kRootInode);
}

/// The file as a listing would show it.
ListingEntry listing_entry_of(const OverlayFile& file);

/// Owns the overlay's entries and files. It hands them out as const, and its methods record each change in
/// the journal, which the caller then saves. A file is always either under the entry of its path, or an
/// orphan.
class Overlay {
 public:
  /// Is told of a name that has changed without a request from the kernel. It must not block.
  using NameWatcher = std::function<void(InodeId parent, const std::string& name)>;

  /// `root` is the inode of the mount's top folder, which shows the keys beneath `root_prefix` of `origin`.
  Overlay(OverlayState& state, StateJournal& journal, InodeTable& inodes, ListingCache& listings,
          std::string origin, std::string root_prefix, InodeId root)
      : state_(state),
        journal_(journal),
        inodes_(inodes),
        listings_(listings),
        origin_(std::move(origin)),
        root_prefix_(std::move(root_prefix)),
        root_(root) {}

  /// Follows the journal's replay. Files that an earlier mount had open count as never closed.
  void recover() FL_REQUIRES(kStateLock);

  /// Forgets all handles and inodes, and discards the uncommitted writes.
  void on_unmount() FL_REQUIRES(kStateLock);
  void watch_names(NameWatcher watcher) FL_REQUIRES(kStateLock) { watcher_ = std::move(watcher); }

  // Paths, inodes and listings. These need no lock.

  [[nodiscard]] const std::string& origin() const { return origin_; }
  [[nodiscard]] const std::string& root_prefix() const { return root_prefix_; }
  [[nodiscard]] bool is_root(InodeId inode) const { return inode == root_; }
  [[nodiscard]] std::string path_of(const Inode& node) const {
    return root_prefix_ + node.folder + node.entry.name;
  }
  [[nodiscard]] Object object_of(const Inode& node) const {
    return object_for(origin_, root_prefix_ + node.folder, node.entry);
  }
  [[nodiscard]] InodeId inode_at(std::string_view path) const {
    return inodes_.at_path(root_, path.substr(root_prefix_.size()));
  }
  [[nodiscard]] Result<std::string> prefix_of(InodeId folder) const;
  void expire_listing(std::string_view prefix) {
    listings_.expire(origin_, prefix, ListingCache::Scope::folder);
  }

  // Queries. Those that return a pointer return null if there is no such thing.

  [[nodiscard]] FilePtr file_of(InodeId inode) const FL_REQUIRES(kStateLock);
  [[nodiscard]] const OverlayEntry* find_entry(std::string_view path) const FL_REQUIRES(kStateLock);
  [[nodiscard]] const OverlayFolder* find_folder(std::string_view prefix) const FL_REQUIRES(kStateLock);
  [[nodiscard]] bool contains(const OverlayFile& file) const FL_REQUIRES(kStateLock) {
    return state_.files.contains(file.id);
  }
  [[nodiscard]] const auto& folders() const FL_REQUIRES(kStateLock) { return state_.folders; }
  [[nodiscard]] const std::set<FilePtr>& orphans() const FL_REQUIRES(kStateLock) { return orphans_; }
  [[nodiscard]] auto files() const FL_REQUIRES(kStateLock) {
    return std::views::transform(state_.files, [](const auto& item) -> const auto& { return *item.second; });
  }

  [[nodiscard]] std::size_t write_handles() const FL_REQUIRES(kStateLock) { return write_handles_; }

  /// How many entries have been dropped so far. A lookup compares it across a release of the lock.
  [[nodiscard]] std::uint64_t dropped_entries() const FL_REQUIRES(kStateLock) { return dropped_entries_; }

  // Entries.

  /// Adds the entry if it is missing. `listed` is then what the source has under the path.
  const OverlayEntry& entry_at(const std::string& path, const std::optional<ListingEntry>& listed = {})
      FL_REQUIRES(kStateLock);

  /// Null deletes the path. The entry's previous file becomes an orphan, unless it has another path already.
  void set_file(const OverlayEntry& entry, const FilePtr& file) FL_REQUIRES(kStateLock);

  /// Undoes an entry's latest state, which will never reach the source.
  void revert(const OverlayEntry& entry) FL_REQUIRES(kStateLock);

  /// Drops an idle entry, unless the listing from the time `listed` is older than the entry's last upload.
  bool drop_if_listed(const OverlayEntry& entry, WallTime listed = {}) FL_REQUIRES(kStateLock);

  /// The same for all entries of a folder. Returns how many idle entries wait for a newer listing.
  std::size_t drop_listed_entries(const std::string& prefix, WallTime listed) FL_REQUIRES(kStateLock);
  void on_relisted(const OverlayFolder& folder, WallTime time) FL_REQUIRES(kStateLock) {
    edit(folder).relisted_at = time;
  }

  /// Tells the kernel that what it has cached about a path is wrong.
  void invalidate_name(const std::string& path) FL_REQUIRES(kStateLock);

  // Files.

  /// The new file has the entry's kind, mode, owner and times. The caller gives it a path with `set_file`.
  FilePtr add_file(const ListingEntry& attributes) FL_REQUIRES(kStateLock);

  /// The same for a copy of a file as of its latest commit. The two share their staging files.
  FilePtr add_copy(const OverlayFile& original) FL_REQUIRES(kStateLock);

  /// Makes an entry and a file for what a listing shows, so that it can be changed.
  FilePtr add_listed_file(const std::string& path, const ListingEntry& listed, InodeId inode)
      FL_REQUIRES(kStateLock);

  /// The file of an inode, which is added if the overlay has none. Fails as `stale` if it was replaced.
  Result<FilePtr> get_or_add_file(InodeId inode) FL_REQUIRES(kStateLock);
  void set_inode(const FilePtr& file, InodeId inode) FL_REQUIRES(kStateLock);
  void set_attributes(const OverlayFile& file, const ListingEntry& attributes) FL_REQUIRES(kStateLock);

  /// Sets the ctime of a file that has gained or lost a name.
  void mark_changed(const OverlayFile& file) FL_REQUIRES(kStateLock);

  /// The inode loses its name and its file, so that the next lookup gives a new one.
  void detach_inode(InodeId inode) FL_REQUIRES(kStateLock);

  /// Gives the file's inode the file's path, size and attributes.
  void update_inode(const OverlayFile& file) FL_REQUIRES(kStateLock);

  /// Drops an orphan that is not open, can't be opened any more, and is not needed by an upload. Does nothing
  /// for any other file, or null.
  void drop_if_unused(const FilePtr& file) FL_REQUIRES(kStateLock);

  /// Undoes the writes since the latest commit, and that commit too if it has failed.
  void discard_writes(const FilePtr& file) FL_REQUIRES(kStateLock);
  void veto_commits(const OverlayFile& file, CommitVeto veto) FL_REQUIRES(kStateLock);

  /// The file's latest commit will never reach the source. It is reverted once nobody has the file open.
  void fail_commit(const FilePtr& file) FL_REQUIRES(kStateLock);

  /// The file's latest commit is being queued again.
  void retry_commit(const OverlayFile& file) FL_REQUIRES(kStateLock);

  /// Makes an inode show a version that someone else has written, unless it has changes of its own. Returns
  /// whether its bytes have changed. It saves the journal itself.
  Result<bool> adopt_version(InodeId inode, const ObjectInfo& current) FL_REQUIRES(kStateLock);

  // What the upload queue and the uploader report.

  /// These add a change to the lists of its entry, its folder and its file, and remove it from them.
  void attach(const Change& change) FL_REQUIRES(kStateLock);
  void detach(const Change& change) FL_REQUIRES(kStateLock);

  /// The source has `stored` under the entry's path.
  void on_uploaded(const OverlayEntry& entry, SourceObject stored, bool attributes_due)
      FL_REQUIRES(kStateLock);
  void on_attributes_uploaded(const OverlayEntry& entry, bool has_line) FL_REQUIRES(kStateLock);
  void on_attributes_discarded(std::string_view prefix) FL_REQUIRES(kStateLock);

  /// The layers up to `generation` were uploaded as `object`, which becomes the base of the file and of its
  /// unsent copies.
  void rebase(const OverlayFile& file, std::uint64_t generation, Object object) FL_REQUIRES(kStateLock);

  /// Replaces the file's base by a local copy of it, so that the object can be deleted.
  void replace_base(const OverlayFile& file, const std::shared_ptr<StagingFile>& copy)
      FL_REQUIRES(kStateLock);

  /// `uploaded` is the content of the file's base while that is being moved into the disk cache, and null
  /// afterwards.
  void set_being_cached(const OverlayFile& file, std::shared_ptr<const ContentSnapshot> uploaded)
      FL_REQUIRES(kStateLock) {
    edit(file).being_cached = std::move(uploaded);
  }

 private:
  friend class OpenFiles;

  /// Nothing in the state is a const object. It is only handed out as const, so that others can't change it.
  template <class T>
  static T& edit(const T& owned) {
    return const_cast<T&>(owned);
  }

  void bind_inode(const FilePtr& file, InodeId inode) FL_REQUIRES(kStateLock);
  void drop_entry(const OverlayEntry& entry) FL_REQUIRES(kStateLock);
  void drop_file(FilePtr file) FL_REQUIRES(kStateLock);

  OverlayState& state_ FL_GUARDED_BY(kStateLock);
  StateJournal& journal_;
  InodeTable& inodes_;
  ListingCache& listings_;
  const std::string origin_;
  const std::string root_prefix_;
  const InodeId root_;
  std::set<FilePtr> orphans_ FL_GUARDED_BY(kStateLock);
  std::unordered_map<InodeId, FilePtr> by_inode_ FL_GUARDED_BY(kStateLock);
  std::uint64_t dropped_entries_ FL_GUARDED_BY(kStateLock) = 0;
  std::size_t write_handles_ FL_GUARDED_BY(kStateLock) = 0;  // Of all files.
  NameWatcher watcher_ FL_GUARDED_BY(kStateLock);
};

}  // namespace feedline::writing
