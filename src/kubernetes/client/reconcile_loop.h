#pragma once

#include "base/mutex.h"
#include "kubernetes/client/api_client.h"

namespace feedline::pools {

/// Runs a pass after each change of some objects, and every so often, until it is destroyed. A pass reads all
/// that it needs afresh, so neither a missed change nor a kill matters.
class ReconcileLoop {
 public:
  /// Returns how soon the next pass is due, if nothing changes.
  using Reconcile = std::function<Result<Duration>(const Cancel& cancel)>;

  ReconcileLoop(ApiClient& api, const std::vector<ObjectSelector>& watched, Reconcile reconcile);

 private:
  void run(const Reconcile& reconcile, const Cancel& cancel);

  Mutex mutex_;
  std::atomic<bool> changed_ = false;  // Set under mutex_.
  std::condition_variable woken_;
  std::vector<std::jthread> threads_;
};

}  // namespace feedline::pools
