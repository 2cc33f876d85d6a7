#pragma once

#include "base/condition_variable.h"
#include "base/mutex.h"
#include "kubernetes/client/api_client.h"

namespace feedline::kubernetes {

/// Calls a controller's reconcile function after each change of the watched objects, and at intervals, until
/// it is destroyed. Each call reads all that it needs afresh, so neither a missed change nor a crash matters.
class ReconcileLoop {
 public:
  /// Returns how soon to run again if nothing changes.
  using Reconcile = std::function<Result<Duration>(const Cancel& cancel)>;

  explicit ReconcileLoop(Reconcile reconcile);  ///< Watches nothing.
  ReconcileLoop(ApiClient& api, const std::vector<ObjectSelector>& watched, Reconcile reconcile);

 private:
  void run(const Reconcile& reconcile, const Cancel& cancel);

  Mutex mutex_;
  std::atomic<bool> changed_ = false;  // Set to true under mutex_, so that no wake-up is lost.
  ConditionVariable woken_;
  std::vector<std::jthread> threads_;
};

}  // namespace feedline::kubernetes
