// What the controller reports of pools.
#pragma once

#include "kubernetes/pools/pool_plan.h"

namespace feedline::kubernetes {

/// `outcome` is that of applying the plan.
Json pool_status_for(const PoolObjects& pool, const PoolPlan& plan, const std::set<std::string>& warm_nodes,
                     const Result<>& outcome);

/// The pools' statuses, and the age of their queues, in Prometheus's text format.
std::string pool_metrics_for(const std::vector<PoolObjects>& pools, WallTime now);

}  // namespace feedline::kubernetes
