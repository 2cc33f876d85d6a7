#pragma once

#include "base/mutex.h"
#include "cluster/cluster.h"
#include "control/control_messages.h"
#include "view/inspect.h"
#include "view/view.h"

namespace feedline {

/// Opens targets with a daemon's settings. None may lie in the tree of named sources. Thread-safe.
class ViewFactory {
 public:
  ViewFactory(Cache& cache, Duration patience) : cache_(cache), retry_timeout_(patience) {}

  /// A source that leads back to the daemon's own endpoint is refused from now on.
  void set_own_access_key(std::string key) { own_access_key_ = std::move(key); }
  [[nodiscard]] Result<> check_not_own_endpoint(const Target& target) const;

  Result<Inspection> inspect(const Target& target, const Cancel& cancel, IfEmpty if_empty = IfEmpty::fail);

  /// Also refuses to write to what can't be written.
  Result<Inspection> inspect(const Target& target, bool writable, const Cancel& cancel);

  Result<std::string> origin_of(const Target& target, const Cancel& cancel);

  /// With a target that has an identity, these do no I/O.
  Result<std::shared_ptr<View>> open(const Target& target, View::Options options);
  Result<std::shared_ptr<View>> open(const Mount& mount, std::shared_ptr<Meter> meter = nullptr);

  /// Lets the views of a branch move to its head, also those that have readers.
  void release_commits(const std::string& origin);

  [[nodiscard]] Cache& cache() const { return cache_; }

  /// Null unless the daemon is a member of one. It is set before the first view is opened.
  [[nodiscard]] cluster::Cluster* cluster() const { return cluster_; }
  void set_cluster(cluster::Cluster* cluster) { cluster_ = cluster; }

 private:
  Cache& cache_;
  cluster::Cluster* cluster_ = nullptr;
  const Duration retry_timeout_;
  std::string own_access_key_;  // Set once, before the first command of a user.

  Mutex mutex_;
  std::vector<std::weak_ptr<View>> branch_views_;  // Guarded by mutex_.
};

}  // namespace feedline
