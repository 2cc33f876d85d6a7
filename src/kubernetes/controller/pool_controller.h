#pragma once

#include <set>

#include "kubernetes/client/reconcile_loop.h"
#include "kubernetes/pools/pool_plan.h"

namespace feedline::kubernetes {

/// Computes and applies the plan of each WarmPool, until it is destroyed.
class PoolController {
 public:
  /// `image` is Feedline's own.
  PoolController(ApiClient& api, std::string image);

 private:
  Result<Duration> reconcile();
  Result<std::vector<PoolObjects>> list_pools();
  Result<> apply_plan(const Json& pool, const PoolPlan& plan);
  Result<> release(const Json& pool, const PoolPlan::Release& release);
  Result<> add_service(const Json& pool);

  ApiClient& api_;
  const std::string image_;
  std::set<std::string> with_service_;  // The UIDs of pools whose Service exists. Only the loop uses it.
  ReconcileLoop loop_;
};

}  // namespace feedline::kubernetes
