// A rename is a put under the new path, which the source carries out as a copy, and then the removal of the
// old path. A folder's files all move at once in the overlay, with one journal record, so a kill can't split
// them.

#pragma once

#include "write/namespace_ops.h"

namespace feedline::writing {

/// Thread-safe.
class RenameOps {
 public:
  struct NameInFolder {
    InodeId parent = 0;
    std::string name;
  };

  enum class IfExists : std::uint8_t { replace, fail };

  RenameOps(StateMutex& mutex, StateJournal& journal, Overlay& overlay, MergedTree& tree, UploadQueue& queue,
            NamespaceOps& names, InodeTable& inodes, TreeWalker& walker)
      : mutex_(mutex),
        journal_(journal),
        overlay_(overlay),
        tree_(tree),
        queue_(queue),
        names_(names),
        inodes_(inodes),
        walker_(walker) {}

  Result<> rename(const NameInFolder& from, const NameInFolder& to, IfExists if_exists,
                  const RequestContext& context);

 private:
  using Listings = std::map<std::string, TimedListing>;

  /// All that lies in a folder.
  struct Subtree {
    std::vector<ResolvedPath> files;
    std::vector<ResolvedPath> folders;  // Each folder comes before those in it.
    std::vector<std::string> unlisted;  // The folders that have to be listed before the rest is complete.
  };

  Result<Subtree> collect_subtree(const ResolvedPath& from, const ResolvedPath& to, const Listings& listings)
      FL_REQUIRES(kStateLock);
  Result<> move_file(const ResolvedPath& from, const ResolvedPath& to, const Cancel& cancel)
      FL_REQUIRES(kStateLock);
  Result<> move_folder(const ResolvedPath& from, const ResolvedPath& to, Subtree subtree,
                       const Cancel& cancel) FL_REQUIRES(kStateLock);
  Result<> move_inode(const ResolvedPath& from, const ResolvedPath& to);
  NameChange put_under(const FilePtr& file, const OverlayEntry& entry, Ordering ordering,
                       std::optional<std::uint64_t> pattern) FL_REQUIRES(kStateLock);

  StateMutex& mutex_;
  StateJournal& journal_;
  Overlay& overlay_;
  MergedTree& tree_;
  UploadQueue& queue_;
  NamespaceOps& names_;
  InodeTable& inodes_;
  TreeWalker& walker_;
};

}  // namespace feedline::writing
