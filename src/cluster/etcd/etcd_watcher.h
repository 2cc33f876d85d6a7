#pragma once

#include <thread>

#include "base/condition_variable.h"
#include "base/mutex.h"
#include "cluster/etcd/lease_keep_alive.h"

namespace feedline::cluster {

/// All members watch the keys beneath "all/". Locks lie elsewhere, since each concerns only a few members.
inline constexpr std::string_view kMembersPrefix = "all/members/";
inline constexpr std::string_view kNamesPrefix = "all/sources/";
inline constexpr std::string_view kInvalidationKey = "all/changes";

/// Watches the keys that all members share, and resumes after etcd's faults and this worker's restarts.
/// It replays no history, since a long one may have been compacted, or be too large for etcd's gateway.
/// Thread-safe.
class EtcdWatcher {
 public:
  struct Options {
    std::string file;  ///< Holds the last revision seen, for the next worker.

    /// Receives the entries of members and replicated names: first a snapshot of all, and then the changes.
    std::function<void(const std::vector<KeyValue>& pairs, bool is_snapshot)> on_updates;

    /// Receives each invalidation, still encrypted.
    std::function<void(const std::string& encrypted)> on_invalidation;

    /// Is called if invalidations were posted while nothing watched, or this member's lease has run out.
    std::function<void()> on_missed;
  };

  EtcdWatcher(EtcdClient& etcd, const LeaseKeepAlive& keep_alive, Options options);

  /// Waits until the members are known, or the first attempt has failed.
  void await_first_load(const Cancel& cancel);

  /// Waits until every invalidation that etcd has now has been passed to `on_invalidation`.
  Result<> catch_up(const Cancel& cancel);

 private:
  void run(const Cancel& stop);
  Result<> load_and_watch(const Cancel& stop);
  void advance(Revision revision);

  EtcdClient& etcd_;
  const LeaseKeepAlive& lease_;
  const Options options_;
  unsigned lost_leases_ = 0;  // Only thread_ uses it.

  Mutex mutex_;
  ConditionVariable advanced_;
  Revision seen_ FL_GUARDED_BY(mutex_);
  bool has_loaded_ FL_GUARDED_BY(mutex_) = false;

  std::jthread thread_;
};

}  // namespace feedline::cluster
