#include "kubernetes/controller/kueue_workloads.h"

namespace feedline::kubernetes {

Result<bool> KueueWorkloads::update(const std::vector<PoolObjects>& pools) {
  std::map<std::string, bool> current;
  bool has_all = true;
  for (const PoolObjects& pool : pools) {
    for (const Json* job : pool.jobs) {
      if (!is_admitted_by_kueue(*job) || has_ended(*job)) {
        continue;
      }
      const auto known = is_active_.find(uid_of(*job));
      if ((known != is_active_.end() && known->second == has_slots(*job)) ||
          FL_TRY(set_active(*job, has_slots(*job)))) {
        current[uid_of(*job)] = has_slots(*job);
      } else {
        has_all = false;
      }
    }
  }
  is_active_ = std::move(current);
  return has_all;
}

Result<bool> KueueWorkloads::set_active(const Json& job, bool is_active) {
  for (const char* root : {"/apis/kueue.x-k8s.io/v1beta2", "/apis/kueue.x-k8s.io/v1beta1"}) {
    const ResourceType kind{root, "workloads"};
    const Result<std::vector<Json>> workloads = api_.list(
        {.type = kind, .labels = "kueue.x-k8s.io/job-uid=" + uid_of(job), .name_space = namespace_of(job)});
    if (failed_as(workloads, ErrorKind::not_found)) {
      continue;
    }
    for (const Json& workload : FL_TRY(workloads)) {
      FL_TRY(api_.patch(kind, object_named(namespace_of(workload), name_of(workload)),
                        {{"spec", {{"active", is_active}}}}));
    }
    return !workloads->empty();
  }
  api_.post_warning(
      job, {{"apiVersion", "batch/v1"}, {"kind", "Job"}}, "NoKueue",
      "The job names a queue of Kueue, which this cluster doesn't have. So it will never start");
  return true;
}

}  // namespace feedline::kubernetes
