// This folder provides file locks across the members of a cluster, by the path of the object. file_lock.h has
// the rules of which locks conflict.
//
// For each path, a member has one key in etcd, under its lease, with all of its locks of that path. It adds a
// lock in a transaction that fails if anyone has added one since it checked for conflicts. It releases a lock
// locally at once, and in etcd as soon as the invalidations for what was written under the lock have been
// sent. The local table is saved to a file before each step, for the next worker.
#pragma once

#include <map>

#include "base/condition_variable.h"
#include "base/mutex.h"
#include "base/thread_group.h"
#include "cluster/etcd/etcd_watcher.h"
#include "cluster/locks/file_lock.h"
#include "cluster/rpc/peer_messages.h"

namespace feedline::cluster {

/// What an attempt to lock does if a conflicting lock is held.
enum class IfHeld : std::uint8_t { fail, wait };

using LockFilter = std::function<bool(const std::string& path, const FileLock& file_lock)>;

/// Thread-safe.
class DistributedLocks {
 public:
  struct Options {
    EtcdClient& etcd;
    const LeaseKeepAlive& lease;
    /// Returns once the next holder of a lock is sure to learn of this member's changes.
    std::function<Result<>(const Cancel& cancel)> flush_invalidations;
    const Cipher& cipher;
    MemberId self;
    std::string file;
    Duration retry_timeout;  ///< How long calls to etcd are retried.
  };

  explicit DistributedLocks(Options options);

  /// Fails as `exists` if a conflicting lock is held, and as `unavailable` if etcd stays unreachable.
  Result<> acquire(const std::string& path, FileLock wanted, IfHeld if_held, const Cancel& cancel);

  /// Returns a lock that conflicts with `wanted`, if any. For another member's lock, `process` is 0.
  Result<std::optional<FileLock>> find_conflict(const std::string& path, const FileLock& wanted,
                                                const Cancel& cancel);

  /// These return the paths that have changed.
  std::vector<std::string> release(const FileLock& range);
  std::vector<std::string> release_if(const LockFilter& filter);

  /// Writes the released locks of these paths to etcd now, ahead of the background sync.
  void sync_to_etcd(const std::vector<std::string>& paths, const Cancel& cancel);

  /// Like `sync_to_etcd`, for all paths and for up to a few seconds. A path is busy while another thread
  /// calls etcd about it.
  void sync_all_to_etcd(IfHeld if_busy);

  /// Whether the previous worker held or was releasing a lock.
  [[nodiscard]] bool has_inherited() const { return has_inherited_; }

  /// Returns one of this member's locks that the filter accepts.
  std::optional<FileLock> find(const LockFilter& filter);

  /// Waits until the lease confirms the locks that the filter accepts. Fails as `failed` if one was lost with
  /// an earlier lease.
  Result<> check_still_held(const LockFilter& filter, const Cancel& cancel);

 private:
  /// This member's locks of one path. mutex_ guards the fields.
  struct PathLocks {
    std::vector<FileLock> locks;
    std::uint64_t version = 1;         // Grows with each change of `locks`.
    std::uint64_t synced_version = 0;  // The version that etcd is known to have.
    bool is_busy = false;              // One thread at a time calls etcd about a path.
  };

  /// A conflicting lock, if any, and the etcd revision of the check. The revision is 0 if the conflict is
  /// with this member's own lock.
  struct ConflictCheck {
    std::optional<FileLock> conflict;
    Revision revision = 0;
    std::string prefix;  // Where in etcd the conflict is.
  };

  using LockEdit = std::function<void(const std::string& path, std::vector<FileLock>& locks)>;

  Result<ConflictCheck> try_acquire(const std::string& path, FileLock wanted, const Cancel& cancel);
  Result<ConflictCheck> check_conflicts(const std::string& path, const FileLock& wanted,
                                        const Cancel& cancel);
  void await_change(const std::string& path, const FileLock& wanted, const ConflictCheck& check,
                    const Cancel& cancel);
  Result<> sync_to_etcd(const std::string& path, const Cancel& cancel);

  /// Waits until no other thread calls etcd about the path, and then runs `work` without holding mutex_.
  Result<> with_path_reserved(const std::string& path, const Cancel& cancel,
                              const std::function<Result<>(PathLocks& entry)>& work);
  template <class T>
  Result<T> retry_etcd(const std::function<Result<T>()>& work, const Cancel& cancel);
  std::vector<std::string> edit(const LockEdit& change);
  [[nodiscard]] std::vector<std::string> etcd_prefixes_of(const std::string& path) const;
  [[nodiscard]] std::string own_key(const std::string& prefix) const;
  [[nodiscard]] std::vector<KeyValue> own_entries(const std::string& path, std::vector<FileLock> locks,
                                                  LeaseId lease) const;

  [[nodiscard]] std::optional<FileLock> local_conflict(const std::string& path, const FileLock& wanted) const
      FL_REQUIRES(mutex_);
  void save() FL_REQUIRES(mutex_);

  const Options options_;
  bool has_inherited_ = false;

  Mutex mutex_;
  ConditionVariable changed_;
  std::map<std::string, PathLocks> entries_ FL_GUARDED_BY(mutex_);  // A busy entry is never erased.

  std::optional<PeriodicTask> sync_ticker_;
};

}  // namespace feedline::cluster
