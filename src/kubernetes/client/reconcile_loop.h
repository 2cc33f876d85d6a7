#pragma once

#include <list>

#include "kubernetes/client/object_cache.h"

namespace feedline::kubernetes {

/// Calls a controller's reconcile function after each change of the watched objects, and at intervals, until
/// it is destroyed. Each call gets all of those objects, so neither a missed change nor a crash matters.
class ReconcileLoop {
 public:
  /// These return how soon to run again if nothing changes. `watched` has a list for each selector.
  using Reconcile = std::function<Result<Duration>(const Cancel& cancel)>;
  using ReconcileWatched =
      std::function<Result<Duration>(const std::vector<ObjectList>& watched, const Cancel& cancel)>;

  explicit ReconcileLoop(Reconcile reconcile);
  ReconcileLoop(ApiClient& api, const std::vector<ObjectSelector>& selectors, ReconcileWatched reconcile);

 private:
  void start(Reconcile reconcile);
  void run(const Reconcile& reconcile, const Cancel& cancel);

  Mutex mutex_;
  std::atomic<bool> changed_ = false;  // Set to true under mutex_, so that no wake-up is lost.
  ConditionVariable woken_;
  std::list<ObjectCache> caches_;
  std::jthread thread_;
};

}  // namespace feedline::kubernetes
