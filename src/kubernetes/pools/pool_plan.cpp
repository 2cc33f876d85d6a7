#include "kubernetes/pools/pool_plan.h"

#include <algorithm>
#include <map>
#include <ranges>

namespace feedline::kubernetes {
namespace {

/// How long a released job may wait for nodes, as when another Pod took the room in between. After that, the
/// job stops blocking other releases.
constexpr Duration kSchedulingTimeout = 45s;

/// The Pods of jobs that have not ended, by their job's UID.
using LivePods = std::map<std::string, std::vector<const Json*>>;

LivePods live_pods_of(const PoolObjects& pool) {
  LivePods live;
  for (const Json* pod : pool.pods) {
    if (text_at(*pod, "spec", "priorityClassName") == kJobClass && !has_terminated(*pod)) {
      live[label_of(*pod, "batch.kubernetes.io/controller-uid")].push_back(pod);
    }
  }
  return live;
}

/// A Pod that outlives its job still has its priority and its room, so it counts as a used slot.
std::uint64_t used_slots(const PoolObjects& pool, const LivePods& live) {
  std::map<std::string, std::uint64_t> by_job;
  for (const Json* job : pool.jobs) {
    by_job[uid_of(*job)] += has_slots(*job) ? slots_needed(*job) : 0;
  }
  for (const auto& [job, pods] : live) {
    by_job[job] = std::max<std::uint64_t>(by_job[job], pods.size());
  }
  return std::ranges::fold_left(by_job | std::views::values, 0UL, std::plus());
}

std::vector<const Json*> evicted_jobs(const PoolObjects& pool, const LivePods& live) {
  std::vector<const Json*> evicted;
  std::ranges::copy_if(pool.jobs, std::back_inserter(evicted), [&](const Json* job) {
    const auto pods = live.find(uid_of(*job));
    return state_of(*job) == JobState::running && pods != live.end() &&
           std::ranges::any_of(pods->second,
                               [](const Json* pod) { return has_condition(*pod, "DisruptionTarget"); });
  });
  return evicted;
}

/// Returns the best slots first: the warm ones, and then those that have a node. Adds outdated slots to the
/// plan's deletions.
std::vector<const Json*> usable_slots(const PoolObjects& pool, PoolPlan& plan) {
  const std::string spec_hash = spec_hash_of(pool.resource);
  std::vector<const Json*> slots;
  for (const Json* pod : pool.pods) {
    if (is_slot(*pod) && !is_being_deleted(*pod)) {
      (label_of(*pod, kSpecHashLabel) == spec_hash && !has_terminated(*pod) ? slots : plan.deletions)
          .push_back(pod);
    }
  }
  std::ranges::sort(slots, {}, [&](const Json* slot) {
    return std::tuple(!pool.is_warm(*slot), !has_condition(*slot, "Ready"), node_of(*slot).empty(),
                      class_of(*slot), text_at(*slot, "metadata", "creationTimestamp"), name_of(*slot));
  });
  return slots;
}

std::vector<const Json*> queue_of(const PoolObjects& pool, PoolPlan& plan) {
  std::vector<const Json*> queue;
  for (const Json* entry : pool.jobs) {
    const Json& job = *entry;
    const JobState state = state_of(job);
    if ((state != JobState::queued && state != JobState::refused) || is_being_deleted(job)) {
      continue;
    }
    const std::string reason = refusal_reason(job, pool.resource);
    if (reason != text_at(job, "metadata", "annotations", kRefusedAnnotation)) {
      plan.refusals.push_back({.job = &job, .reason = reason});
    } else if (reason.empty()) {
      queue.push_back(&job);
    }
  }
  std::ranges::sort(queue, [](const Json* left, const Json* right) { return is_earlier(*left, *right); });
  return queue;
}

}  // namespace

bool has_unscheduled_job(const PoolObjects& pool, WallTime now) {
  return std::ranges::any_of(pool.jobs, [&](const Json* job) {
    const auto released = parse_number<std::uint32_t>(annotation_of(*job, kReleasedAnnotation));
    const auto is_scheduled = [&](const Json* pod) {
      return !node_of(*pod).empty() && label_of(*pod, kJobNameLabel) == name_of(*job);
    };
    return has_slots(*job) &&
           now - WallTime(std::chrono::seconds(released.value_or(0))) < kSchedulingTimeout &&
           std::cmp_less(std::ranges::count_if(pool.pods, is_scheduled), slots_needed(*job));
  });
}

PoolPlan plan_for(const PoolObjects& pool, bool may_release, WallTime now) {
  const LivePods live = live_pods_of(pool);
  PoolPlan plan{.evicted = evicted_jobs(pool, live), .used = used_slots(pool, live)};
  const std::vector<const Json*> slots = usable_slots(pool, plan);
  const auto left_of = [&](const char* bound) {
    const std::uint64_t limit = count_at(pool.resource, "spec", bound);
    return limit - std::min(limit, plan.used);
  };
  std::span<const Json* const> idle = slots;
  std::uint64_t demand = 0;
  for (const Json* job : queue_of(pool, plan)) {
    const std::uint64_t size = slots_needed(*job);
    // An evicted job waits until all of its earlier Pods have ended.
    if (may_release && plan.queued == 0 && !live.contains(uid_of(*job)) && size <= left_of("max") &&
        size <= idle.size() && (size == 0 || !node_of(*idle[size - 1]).empty())) {
      plan.releases.push_back({.job = job, .slots = {std::from_range, idle.first(size)}});
      idle = idle.subspan(size);
      plan.used += size;
    } else {
      ++plan.queued;
      demand += size;
    }
  }

  const bool may_wait = plan.releases.empty() && !has_unscheduled_job(pool, now);
  const std::uint64_t wanted = std::max(left_of("min"), std::min(demand, left_of("max")));
  for (std::size_t index = 0; index < std::max(wanted, idle.size()); ++index) {
    const SlotClass slot_class = index < left_of("min") ? SlotClass::reserved : SlotClass::spare;
    const Json* slot = index < idle.size() ? idle[index] : nullptr;
    // Once a slot has a node, its class doesn't matter.
    if (slot != nullptr && index < wanted &&
        (!node_of(*slot).empty() || (may_wait && class_of(*slot) == slot_class))) {
      plan.slots.push_back(slot);
      continue;
    }
    if (slot != nullptr) {
      plan.deletions.push_back(slot);
    }
    if (index < wanted && may_wait) {
      plan.additions.push_back(slot_class);
    }
  }
  return plan;
}

}  // namespace feedline::kubernetes
