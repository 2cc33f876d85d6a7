// What to do about one pool, worked out from its objects alone.
//
// A job is released only when as many slots as it has Pods are on nodes. Those are deleted first, so that its
// Pods evict nothing. Until the Pods have their nodes, the room looks free. So meanwhile the pool has no slot
// that waits for room, and no pool releases another job.
#pragma once

#include "kubernetes/pools/pool_job.h"

namespace feedline::pools {

struct PoolObjects {
  Json resource;
  std::vector<Json> jobs;
  std::vector<Json> pods;  ///< Slots, and those of jobs.
};

/// Its steps are taken in this order, and its pointers lead into the pool.
struct PoolPlan {
  struct JobFit {
    const Json* job = nullptr;
    std::string reason;  ///< Empty for one that fits again.
  };
  struct Release {
    const Json* job = nullptr;
    std::vector<const Json*> slots;
  };

  std::vector<JobFit> refusals;
  std::vector<const Json*> deletions;
  std::vector<Release> releases;
  std::vector<SlotClass> additions;

  // How it then stands.
  std::vector<const Json*> slots;
  std::uint64_t used = 0;
  std::uint64_t queued = 0;
};

inline std::string node_of(const Json& pod) {
  return text_at(pod, "spec", "nodeName");
}

/// Whether a job has just been released, and not all of its Pods have a node yet.
bool has_unscheduled_job(const PoolObjects& pool, WallTime now);

PoolPlan plan_for(const PoolObjects& pool, bool may_release, WallTime now);

}  // namespace feedline::pools
