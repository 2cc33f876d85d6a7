// Kubernetes deletes the other Pods of a job that has failed, and a failed Pod goes with its node. So the end
// of each such Pod's log is saved in a ConfigMap, which goes with the job.
#pragma once

#include "base/thread_group.h"
#include "kubernetes/client/api_client.h"
#include "kubernetes/pools/pool_plan.h"

namespace feedline::kubernetes {

class JobLogs {
 public:
  explicit JobLogs(ApiClient& api) : api_(api) {}
  JobLogs(JobLogs&&) = delete;
  ~JobLogs() { stopping_ = true; }

  /// Starts to save the logs of the Pods that have failed or are being deleted.
  void update(const std::vector<PoolObjects>& pools);

 private:
  void save(const Json& pod, Json job);

  ApiClient& api_;
  std::set<std::string> started_;  // The UIDs of Pods.
  std::atomic<unsigned> running_ = 0;
  std::atomic<bool> stopping_ = false;
  ThreadGroup threads_;
};

}  // namespace feedline::kubernetes
