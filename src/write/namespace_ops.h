#pragma once

#include "write/backpressure.h"
#include "write/overlay/merged_tree.h"
#include "write/overlay/open_files.h"

namespace feedline::writing {

/// The requests that make, rename and delete names, and that change their attributes. Thread-safe.
class NamespaceOps {
 public:
  struct NewAttributes {
    std::optional<std::uint16_t> permissions;
    std::optional<std::uint32_t> user;  ///< These two are as in Owner.
    std::optional<std::uint32_t> group;
    std::optional<WallTime> modified;
    bool is_now = false;  ///< `modified` is the present time, and was not chosen.
  };

  struct NameInFolder {
    InodeId parent = 0;
    std::string name;
  };

  enum class IfExists : std::uint8_t { replace, fail };

  NamespaceOps(StateMutex& mutex, StateJournal& journal, Overlay& overlay, OpenFiles& open_files,
               MergedTree& tree, UploadQueue& queue, PartUploader& parts, Backpressure& backpressure,
               InodeTable& inodes, Catalog& catalog, TreeWalker& walker, RetryingSource& source,
               bool write_back)
      : mutex_(mutex),
        journal_(journal),
        overlay_(overlay),
        open_files_(open_files),
        tree_(tree),
        queue_(queue),
        parts_(parts),
        backpressure_(backpressure),
        inodes_(inodes),
        catalog_(catalog),
        walker_(walker),
        source_(source),
        write_back_(write_back) {}

  /// Also opens the file for writing.
  Result<LookupResult> create(InodeId parent, const std::string& name, std::uint16_t permissions,
                              const RequestContext& context);
  Result<LookupResult> make_folder(InodeId parent, const std::string& name, std::uint16_t permissions,
                                   const RequestContext& context);
  Result<LookupResult> make_link(InodeId parent, const std::string& name, const std::string& target,
                                 const RequestContext& context);

  /// The new name gets an inode of its own, which is a copy of the file as of its latest commit.
  Result<LookupResult> make_hard_link(InodeId inode, const NameInFolder& to, const RequestContext& context);
  Result<> remove(InodeId parent, const std::string& name, const RequestContext& context);
  Result<> remove_folder(InodeId parent, const std::string& name, const RequestContext& context);
  Result<> set_attributes(InodeId inode, const NewAttributes& attributes);
  Result<> rename(const NameInFolder& from, const NameInFolder& to, IfExists if_exists,
                  const RequestContext& context);

 private:
  /// A queued change of a path, with what it takes to undo that in the overlay.
  struct NameChange {
    ChangePtr change;  ///< Null if the source needs no change.
    FilePtr before;    ///< The path's previous file, if the overlay had one.
  };

  using Listings = std::map<std::string, TimedListing>;

  /// All that lies in a folder.
  struct Subtree {
    std::vector<ResolvedPath> files;
    std::vector<ResolvedPath> folders;  // Each folder comes before those in it.
    std::vector<std::string> unlisted;  // The folders that have to be listed before the rest is complete.
  };

  /// Refuses a name that the source can't have, or that would mean something else there.
  [[nodiscard]] Result<> check_name(const std::string& path, EntryKind kind) const;

  /// The attributes of what a request creates in a folder.
  [[nodiscard]] ListingEntry attributes_of_new(InodeId parent, EntryKind kind, std::uint16_t permissions,
                                               const RequestContext& context) const;

  /// Adds a folder where there is nothing, or an empty folder. `put` has what its change needs beyond the
  /// usual.
  NameChange add_folder(const ResolvedPath& resolved, const ListingEntry& attributes, Change put = {})
      FL_REQUIRES(kStateLock);

  /// Deletes the path of `removal`, whose file is set if that has another path already.
  NameChange delete_path(Change removal) FL_REQUIRES(kStateLock);

  /// Sets the modification time of a folder that has gained or lost a name.
  void touch(InodeId folder);

  /// A folder that has lost its last name needs a marker object to stay.
  void add_marker_if_empty(InodeId folder) FL_REQUIRES(kStateLock);

  static Changes changes_of(const std::vector<NameChange>& steps);

  /// `UploadQueue::acknowledge`. If the source refuses the changes, the paths are put back as they were.
  Result<> acknowledge(const std::vector<NameChange>& steps, const Cancel& cancel) FL_REQUIRES(kStateLock);

  Result<ResolvedPath> resolve_new(InodeId parent, const std::string& name, EntryKind kind,
                                   const Cancel& cancel) FL_REQUIRES(kStateLock);
  Result<LookupResult> look_up_new(ResolvedPath resolved, const FilePtr& file, const Changes& changes)
      FL_REQUIRES(kStateLock);
  Result<LookupResult> look_up_if_resent(const ResolvedPath& resolved, EntryKind kind,
                                         const RequestContext& context) FL_REQUIRES(kStateLock);
  Result<LookupResult> acknowledge_new(const ResolvedPath& resolved, const NameChange& step,
                                       const Cancel& cancel) FL_REQUIRES(kStateLock);
  Result<> finish_removal(const ResolvedPath& resolved, const RequestContext& context)
      FL_REQUIRES(kStateLock);

  // These are in namespace_ops_rename.cpp.
  Result<Subtree> collect_subtree(const ResolvedPath& from, const ResolvedPath& to, const Listings& listings)
      FL_REQUIRES(kStateLock);
  Result<> move_file(const ResolvedPath& from, const ResolvedPath& to, IfExists if_exists,
                     const Cancel& cancel) FL_REQUIRES(kStateLock);
  Result<> move_folder(const ResolvedPath& from, const ResolvedPath& to, Subtree subtree,
                       const Cancel& cancel) FL_REQUIRES(kStateLock);
  [[nodiscard]] bool is_all_in_source(const Subtree& subtree) const FL_REQUIRES(kStateLock);
  Result<> move_inode(const ResolvedPath& from, const ResolvedPath& to);
  NameChange put_under(const FilePtr& file, const OverlayEntry& entry, Change put) FL_REQUIRES(kStateLock);

  // These are in namespace_ops_link.cpp.
  bool is_linking_a_tree(const Inode& original, const std::string& name) FL_REQUIRES(kStateLock);
  Result<> check_not_in_source(const std::string& path, EntryKind kind, const Cancel& cancel)
      FL_REQUIRES(kStateLock);

  StateMutex& mutex_;
  StateJournal& journal_;
  Overlay& overlay_;
  OpenFiles& open_files_;
  MergedTree& tree_;
  UploadQueue& queue_;
  PartUploader& parts_;
  Backpressure& backpressure_;
  InodeTable& inodes_;
  Catalog& catalog_;
  TreeWalker& walker_;
  RetryingSource& source_;
  const SourceWriter& writer_ = source_.writer();
  const bool write_back_;

  // The latest series of links that have kept their files' names.
  std::size_t links_of_tree_ FL_GUARDED_BY(kStateLock) = 0;
  Instant last_link_of_tree_ FL_GUARDED_BY(kStateLock);
};

}  // namespace feedline::writing
