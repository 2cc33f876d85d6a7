#pragma once

#include <memory>

#include "app/supervisor/erofs_mounts.h"
#include "app/supervisor/predecessor.h"
#include "base/mutex.h"
#include "frontends/fuse/kernel/kernel_connection.h"
#include "frontends/fuse/kernel/mount_point.h"

namespace feedline {

/// Mounts and unmounts this daemon's FUSE and EROFS mounts, and holds their kernel connections. Thread-safe.
class DaemonMounts {
 public:
  /// Each mount takes a few descriptors and threads, here and in the worker.
  static constexpr std::size_t kMaxMounts = 256;

  struct FuseMount {
    AttachMount attach;
    std::unique_ptr<fuse::KernelConnection> connection;
    Fd index;  ///< A volume's index. Holding it open protects the volume from GC while there is no worker.
    bool made_folder = false;
    /// False once it is unmounted, though files may still be open in it.
    std::atomic<bool> is_mounted = true;
  };
  using Handle = std::shared_ptr<FuseMount>;

  DaemonMounts(const DaemonHome& home, const Settings& settings, std::vector<InheritedMount> inherited);

  /// Makes the checks of `add`, so that the user hears of a mistake before the source is contacted.
  Result<> check(const Mount& mount);

  /// Mounts, and creates the folder if it is missing. FUSE requests wait until a worker attaches. Returns
  /// null for an EROFS mount, which needs no worker.
  Result<Handle> add(const Mount& mount);

  /// Undoes `add`.
  void roll_back(const Handle& mounted);

  /// Unmounts the folder. It also removes a dead mount that an earlier daemon left there.
  Result<> remove(const std::string& folder);

  /// For the daemon's exit, after which nobody would serve these mounts.
  void unmount_all_fuse();

  /// Includes the snapshotter's layers.
  void unmount_all_erofs();

  std::vector<Handle> fuse_mounts();
  std::vector<Mount> erofs_mounts() { return erofs_.all(); }

  /// Turns a path inside a mount into the source that is mounted there. Any other target stays as it is.
  Result<Target> resolve(Target target);

  /// Forgets the mounts that have ended, also through someone else's `umount`.
  void reap();

 private:
  Result<> unmount(FuseMount& mounted, fuse::WhenBusy when_busy) FL_REQUIRES(change_mutex_);
  Result<> adopt(InheritedMount inherited);
  Handle mount_containing(const std::string& path);
  bool try_erofs_mount(const Mount& mount);

  const std::vector<std::string> own_folders_;  // The daemon's state and cache, which no mount may hide.
  const std::string snapshots_;
  const bool expire_only_;
  ErofsMounts erofs_;
  Mutex change_mutex_;  // Orders mounts and unmounts. Taken before mutex_.
  std::uint64_t last_id_ FL_GUARDED_BY(change_mutex_) = 0;
  Mutex mutex_;
  std::vector<Handle> mounts_ FL_GUARDED_BY(mutex_);  // The oldest is first.
};

}  // namespace feedline
