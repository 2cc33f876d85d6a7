// Connects the cluster's locks to the files of a mount. Before a lock is released, what was written under it
// is uploaded. After a lock is acquired, the changes of other members are applied. So a lock orders changes
// across machines as it does on one.
#pragma once

#include <set>

#include "base/mutex.h"
#include "cluster/locks/distributed_locks.h"
#include "view/view.h"
#include "write/workspace.h"

namespace feedline::cluster {

class Cluster;

/// The locks of one source in one mount. The destructor releases them. Thread-safe.
class MountLocks {
 public:
  /// Called when an inode's content has been replaced by another member's version. It returns once the kernel
  /// knows.
  using OnReplaced = std::function<void(InodeId inode, const Cancel& cancel)>;

  /// `workspace` is null if the source is read-only.
  MountLocks(Cluster& cluster, View& view, writing::Workspace* workspace, std::int64_t mount,
             OnReplaced on_replaced);
  MountLocks(MountLocks&&) = delete;
  ~MountLocks();

  /// Acquires, changes or releases a lock of the object `key`. The caller fills in the inode, the owner and
  /// the process.
  Result<> set(const std::string& key, FileLock wanted, IfHeld if_held, const Cancel& cancel);
  Result<std::optional<FileLock>> find_conflict(const std::string& key, FileLock wanted,
                                                const Cancel& cancel);

  /// A process has closed a descriptor, which releases its range locks.
  void on_close(InodeId inode, std::uint64_t owner, const Cancel& cancel);

  /// The last descriptor of a handle was closed, which releases all locks that were taken through the handle.
  void on_release(InodeId inode, std::uint64_t handle, const Cancel& cancel);

  /// Calls `create` if no member has the name or is creating it, and otherwise fails as `exists`. The name
  /// stays locked until it is in the source.
  Result<> create_exclusively(const std::string& key, const writing::RequestContext& context,
                              const std::function<Result<>()>& create);

  /// Fails if a process of this session has lost an exclusive lock. Such a session may not begin a change.
  Result<> check_still_held(int session, const Cancel& cancel);

  /// Like `check_still_held`, before a commit. If it fails, the file's changes are dropped.
  Result<> check_commit(InodeId inode, int session, const Cancel& cancel);

 private:
  /// If the filter accepts one of this member's locks, uploads what was written under it and calls `release`.
  void flush_and_release(InodeId inode, const LockFilter& filter,
                         const std::function<std::vector<std::string>()>& release, const Cancel& cancel);
  Result<> acquire(const std::string& key, const FileLock& wanted, IfHeld if_held, const Cancel& cancel);
  Result<> check_commits(const std::vector<InodeId>& inodes, const LockFilter& filter, const Cancel& cancel);
  std::vector<InodeId> written_under(InodeId inode, const LockFilter& filter);
  Result<> reserve_name(const std::string& key, const Cancel& cancel);
  [[nodiscard]] LockFilter exclusive_locks_of(int session) const;
  Result<> catch_up(InodeId inode, const std::string& key, const Cancel& cancel);

  /// Releases the name locks of the files and folders that have reached the source.
  void release_names();
  [[nodiscard]] std::string path_of(const std::string& key) const { return origin_ + '/' + key; }

  Cluster& cluster_;
  DistributedLocks& locks_;
  Source& source_;
  ListingCache& listings_;
  const std::string origin_;
  const std::string root_;
  writing::Workspace* const workspace_;
  const std::int64_t mount_;
  const OnReplaced on_replaced_;
  std::atomic<bool> may_have_missed_notices_;  // An earlier worker may have ended while it applied one.

  Mutex mutex_;
  std::multiset<std::string> creating_ FL_GUARDED_BY(mutex_);  // The keys in `create_exclusively`.

  std::optional<PeriodicTask> name_releaser_;
};

}  // namespace feedline::cluster
