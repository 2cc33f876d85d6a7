#pragma once

#include "frontends/fuse/router.h"
#include "hub_cache/repositories.h"

namespace feedline::fuse {

/// The sub-mounts of a mount of the whole Hub: one for each snapshot that has been looked up. The inode table
/// names its root REPOSITORY_FOLDER@COMMIT, so a new worker resumes it. Thread-safe.
class SnapshotMounts {
 public:
  /// `top` is the root that the kernel sees as the mount's.
  SnapshotMounts(Router& router, const FileSystem::MountContext& context, InodeId top,
                 hub_cache::Repositories& repositories);

  struct Snapshot {
    InodeId root = 0;
    std::shared_ptr<View> view;  ///< Null if there is no such snapshot.
  };

  /// `folder` is the name of a repository's folder. The sub-mount stays for a minute at least.
  Result<Snapshot> open(const std::string& folder, const std::string& commit, const Cancel& cancel);

  /// The roots of a repository's open snapshots, by commit.
  std::map<std::string, InodeId> roots_in(const std::string& folder);
  bool has_open_files(const std::string& repository);

  /// Beyond a limit, removes the sub-mounts that were looked up longest ago, once the kernel has forgotten
  /// them. Returns those, so that the caller can release their views.
  Router::SubMountList prune();

 private:
  struct OpenSnapshot {
    std::string repository;
    Snapshot snapshot;
    Instant used;
  };

  void add(const std::string& name, const std::string& revision, const Snapshot& snapshot);

  Router& router_;
  InodeTable& inodes_;
  KernelNotifier& notifier_;
  const InodeId top_;
  hub_cache::Repositories& repositories_;
  SingleFlight<> openings_;

  Mutex mutex_;
  std::map<std::string, OpenSnapshot> open_ FL_GUARDED_BY(mutex_);  // By the root's name.
};

}  // namespace feedline::fuse
