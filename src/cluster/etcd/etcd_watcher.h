#pragma once

#include <condition_variable>
#include <thread>

#include "base/mutex.h"
#include "cluster/etcd/lease_keep_alive.h"

namespace feedline::cluster {

/// All members follow the keys that start with this. Locks lie elsewhere, since they concern only a few.
inline constexpr std::string_view kMembersPrefix = "all/members/";
inline constexpr std::string_view kNamesPrefix = "all/sources/";
inline constexpr std::string_view kInvalidationKey = "all/changes";

/// Follows what etcd has for all members, across its faults and this worker's restarts. Thread-safe.
class EtcdWatcher {
 public:
  struct Options {
    std::string file;  ///< Where the next worker finds how far this one got.

    /// Told of the members and the sources: of all there are, and then of those that change.
    std::function<void(const std::vector<EtcdClient::KeyValue>& rows, bool is_snapshot)> on_updates;

    /// Told of each notice of changed objects.
    std::function<void(const std::string& encrypted)> on_invalidation;
  };

  EtcdWatcher(EtcdClient& etcd, const LeaseKeepAlive& keep_alive, Options options);

  /// Waits until the members are known, or the first attempt has failed.
  void await_first_load(const Cancel& cancel);

  /// Waits until every notice that etcd has now has been passed on.
  Result<> catch_up(const Cancel& cancel);

 private:
  void run(const Cancel& stop);
  Result<> load_and_watch(const Cancel& stop);
  void advance(Revision revision);

  EtcdClient& etcd_;
  const LeaseKeepAlive& lease_;
  const Options options_;

  Mutex mutex_;
  std::condition_variable advanced_;
  Revision seen_;            // Guarded by mutex_.
  bool has_loaded_ = false;  // Guarded by mutex_.

  std::jthread thread_;
};

}  // namespace feedline::cluster
