// Everything that a member does through etcd: it registers itself, learns of its peers, stores the replicated
// names for members that join later, and takes locks. Before it gives up a lock, it also posts the
// invalidations that have not reached every member. Every value is encrypted, so etcd needn't be trusted.
#pragma once

#include <map>

#include "base/promise.h"
#include "cluster/locks/distributed_locks.h"
#include "cluster/membership/member_list.h"
#include "cluster/membership/replicated_names.h"
#include "cluster/notices/change_notices.h"

namespace feedline::cluster {

/// Thread-safe.
class EtcdCoordinator {
 public:
  struct Options {
    const Cipher& cipher;
    MemberList& members;
    ReplicatedNames& replicated_names;
    ChangeNotices& changes;
    std::function<void(const Invalidation& invalidation)> on_invalidation;

    /// This member may have missed invalidations. It is called before the member takes another lock.
    std::function<void()> on_missed;

    EtcdAddress address;
    std::string folder;  ///< For state that outlives the worker.
    Duration lease;
    Duration retry_timeout;
  };

  explicit EtcdCoordinator(Options options);

  /// Starts watching etcd, and waits until the members are known.
  void start(const Cancel& cancel);

  /// Waits until all invalidations that etcd has now have been applied. It gives up if etcd fails.
  Result<> catch_up(const Cancel& cancel);

  /// Writes the replicated names that etcd lacks. One thread at a time may call it.
  void put_missing_names(const Cancel& cancel);

  DistributedLocks& locks() { return locks_; }
  [[nodiscard]] std::string problem() const { return lease_.problem(); }

 private:
  Result<> put_invalidation(const Invalidation& invalidation, const Cancel& cancel);
  void apply_updates(const std::vector<KeyValue>& pairs, bool is_snapshot);
  void apply_member(const KeyValue& pair);
  void apply_name(const KeyValue& pair);

  const Options options_;
  EtcdClient etcd_;
  LeaseKeepAlive lease_;
  DistributedLocks locks_;
  std::map<std::string, std::string> urls_;  // By etcd key. Only the watcher's thread uses it.

  Mutex mutex_;
  bool has_loaded_ FL_GUARDED_BY(mutex_) = false;
  std::map<std::string, WallTime> names_in_etcd_ FL_GUARDED_BY(mutex_);

  Promise<bool> started_;  // Set once watcher_ exists.
  std::optional<EtcdWatcher> watcher_;
};

}  // namespace feedline::cluster
