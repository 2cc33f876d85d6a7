#pragma once

#include <map>
#include <memory>

#include "app/supervisor/erofs_mounts.h"
#include "base/mutex.h"
#include "frontends/fuse/kernel/kernel_connection.h"
#include "frontends/fuse/kernel/mount_point.h"

namespace feedline {

/// The mounts of this daemon, as the kernel has them. Thread-safe.
class DaemonMounts {
 public:
  /// Each takes a few descriptors and threads, here and in the worker.
  static constexpr std::size_t kMaxMounts = 256;

  struct FuseMount {
    AttachMount attach;
    std::unique_ptr<fuse::KernelConnection> connection;
    Fd index;  ///< Of a volume, whose bytes it keeps also while there is no worker.
    bool made_folder = false;
    std::atomic<bool> is_mounted =
        true;  ///< False once it is unmounted, while something may still be open in it.
  };
  using Handle = std::shared_ptr<FuseMount>;

  DaemonMounts(const DaemonHome& home, const Settings& settings);

  /// Refuses a mount that `add` would, so that the user needn't wait for the source first.
  Result<> check(const Mount& mount);

  /// Makes the folder if it is missing. Its requests wait until a worker is attached. Null if it needs
  /// none, because the kernel serves it.
  Result<Handle> add(const Mount& mount);

  /// Undoes `add`.
  void roll_back(const Handle& mounted);

  /// Also removes what an earlier daemon left on that folder.
  Result<> remove(const std::string& folder);

  /// These would have nobody to answer for them.
  void unmount_all_fuse();

  /// With the snapshotter's layers.
  void unmount_all_erofs();

  std::vector<Handle> fuse_mounts();
  std::vector<Mount> erofs_mounts() { return erofs_.all(); }

  /// Turns a path inside a mount into the source behind it. Any other target stays as it is.
  Result<Target> resolve(Target target);

  /// Lets go of the mounts that have ended, also by an `umount` that was not ours.
  void reap();

 private:
  Result<> unmount(FuseMount& mounted, fuse::WhenBusy when_busy);
  Handle mount_containing(const std::string& path);
  bool try_erofs_mount(const Mount& mount);

  const std::vector<std::string> own_folders_;  // No mount may hide these.
  const std::string snapshots_;
  const bool expire_only_;
  ErofsMounts erofs_;
  Mutex change_mutex_;         // Orders mounts and unmounts. Taken before mutex_.
  std::uint64_t last_id_ = 0;  // Guarded by changing_.
  Mutex mutex_;
  std::vector<Handle> mounts_;  // Guarded by mutex_. The oldest is first.
};

}  // namespace feedline
