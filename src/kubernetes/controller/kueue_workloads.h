// Kueue starts a Job once it has admitted the Job's Workload. A pool keeps the Workload inactive until the
// job's turn. Otherwise queued jobs would take the quota that the pool's slots need.
#pragma once

#include <map>

#include "kubernetes/client/api_client.h"
#include "kubernetes/pools/pool_plan.h"

namespace feedline::kubernetes {

class KueueWorkloads {
 public:
  explicit KueueWorkloads(ApiClient& api) : api_(api) {}

  /// Makes each Workload active exactly while its job has slots. Returns false if Kueue has yet to make one.
  Result<bool> update(const std::vector<PoolObjects>& pools);

 private:
  Result<bool> set_active(const Json& job, bool is_active);

  ApiClient& api_;
  std::map<std::string, bool> is_active_;  // By the job's UID, as last set.
};

}  // namespace feedline::kubernetes
