// This folder decides what a warm pool needs: which slots (idle Pods that reserve room) to create or delete,
// and which queued jobs to release. It works from the pool's objects alone and does no I/O. PoolController
// applies the plan, and `feedline pool` uses the same code to build and check jobs.
//
// A job is released only when it has one scheduled slot for each of its Pods. Those slots are deleted first,
// so that the job's Pods evict nothing. Until the Pods are scheduled, their room looks free. So during that
// time the pool has no unscheduled slot, and no pool releases another job.
#pragma once

#include <set>

#include "kubernetes/pools/pool_job.h"

namespace feedline::kubernetes {

struct PoolObjects {
  Json resource;
  std::vector<const Json*> jobs;
  std::vector<const Json*> pods;        ///< The slots, and the Pods of the jobs.
  std::set<std::string> partly_cached;  ///< The UIDs of the slots whose data is not whole on their node.

  [[nodiscard]] bool is_warm(const Json& slot) const {
    return has_condition(slot, "Ready") && !partly_cached.contains(uid_of(slot));
  }
};

/// The steps are applied in the order of the fields. The pointers are those of the PoolObjects.
struct PoolPlan {
  struct JobFit {
    const Json* job = nullptr;
    std::string reason;  ///< Empty to lift a refusal, for a job that fits again.
  };
  struct Release {
    const Json* job = nullptr;
    std::vector<const Json*> slots;
  };

  std::vector<JobFit> refusals;
  std::vector<const Json*> evicted;  ///< Jobs that return to the queue.
  std::vector<const Json*> deletions;
  std::vector<Release> releases;
  std::vector<SlotClass> additions;

  // The pool's state after those steps.
  std::vector<const Json*> slots;
  std::uint64_t used = 0;
  std::uint64_t queued = 0;
};

inline std::string node_of(const Json& pod) {
  return text_at(pod, "spec", "nodeName");
}

/// A job has its slots from its release to its end.
inline bool has_slots(const Json& job) {
  return state_of(job) == JobState::running || state_of(job) == JobState::admitting;
}

/// Whether a job has just been released, and not all of its Pods have a node yet.
bool has_unscheduled_job(const PoolObjects& pool, WallTime now);

PoolPlan plan_for(const PoolObjects& pool, bool may_release, WallTime now);

}  // namespace feedline::kubernetes
