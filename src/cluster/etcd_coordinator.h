// All that a member does through etcd: it says that it is there, learns of the others, posts and hears
// changes, leaves the named sources for later members, and takes locks. Every value is sealed, so etcd
// needn't be trusted.
#pragma once

#include <map>

#include "base/mutex.h"
#include "cluster/locks/distributed_locks.h"
#include "cluster/membership/member_list.h"
#include "cluster/membership/replicated_names.h"

namespace feedline::cluster {

/// Thread-safe.
class EtcdCoordinator {
 public:
  struct Dependencies {
    const Cipher& cipher;
    MemberList& members;
    ReplicatedNames& replicated_names;
    InvalidationSender& invalidations;
    std::function<void(const Invalidation& invalidation)> on_invalidation;
  };

  struct Options {
    EtcdAddress address;
    std::string folder;  ///< For what outlives the worker.
    Duration lease;
    Duration retry_timeout;
  };

  EtcdCoordinator(Dependencies dependencies, const Options& options);

  /// Begins to follow etcd, and waits until the members are known.
  void start(const Cancel& cancel);

  Result<> put_invalidation(const Invalidation& invalidation, const Cancel& cancel);
  void catch_up(const Cancel& cancel);

  /// Puts the named sources that etcd lacks. One thread at a time may call it.
  void put_missing_names(const Cancel& cancel);

  DistributedLocks& locks() { return locks_; }
  [[nodiscard]] std::string problem() const { return lease_.problem(); }

 private:
  void apply_updates(const std::vector<EtcdClient::KeyValue>& rows, bool is_snapshot);
  void apply_member(const EtcdClient::KeyValue& row);
  void apply_name(const EtcdClient::KeyValue& row);

  const Dependencies dependencies_;
  const std::string folder_;
  EtcdClient etcd_;
  LeaseKeepAlive lease_;
  DistributedLocks locks_;
  std::map<std::string, std::string> urls_;  // The follower's own. By key.

  Mutex mutex_;  // Guards all of the below.
  bool has_loaded_ = false;
  std::map<std::string, WallTime> names_in_etcd_;  // The named sources that etcd has.
  std::unique_ptr<EtcdWatcher> watcher_;
};

}  // namespace feedline::cluster
