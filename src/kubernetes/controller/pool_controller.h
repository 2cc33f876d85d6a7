#pragma once

#include "kubernetes/client/reconcile_loop.h"
#include "kubernetes/controller/job_logs.h"
#include "kubernetes/controller/kueue_workloads.h"

namespace feedline::kubernetes {

/// Computes and applies the plan of each WarmPool, until it is destroyed.
class PoolController {
 public:
  /// The pools' metrics are written to `metrics_file`.
  PoolController(ApiClient& api, SlotOptions slot_options, std::string metrics_file);

 private:
  /// The names of nodes, by the warm label that they have.
  using WarmNodes = std::map<std::string, std::set<std::string>>;

  Result<Duration> reconcile(const std::vector<ObjectList>& watched);
  Result<> apply_plan(const Json& pool, const PoolPlan& plan);
  Result<> release(const Json& pool, const PoolPlan::Release& release);
  Result<> label_nodes(const PoolObjects& pool, const PoolPlan& plan, std::set<std::string>& labelled);
  Result<> set_label(const std::string& node, const std::string& label, bool is_set);
  Result<std::string> runtime_handler_of(const Json& pool);
  Result<> add_service(const Json& pool);

  // Only the loop uses these.
  ApiClient& api_;
  const SlotOptions slot_options_;
  const std::string metrics_file_;
  std::set<std::string> with_service_;  // The UIDs of pools whose Service exists.
  KueueWorkloads workloads_{api_};
  JobLogs logs_{api_};
  ReconcileLoop loop_;
};

}  // namespace feedline::kubernetes
