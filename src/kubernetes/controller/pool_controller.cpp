#include "kubernetes/controller/pool_controller.h"

#include <map>
#include <ranges>

#include "base/log.h"
#include "base/units.h"
#include "kubernetes/controller/pool_status.h"

namespace feedline::kubernetes {
namespace {

constexpr ResourceType kWarmPools{"/apis/feedline.io/v1alpha1", "warmpools"};
constexpr ResourceType kRuntimeClasses{"/apis/node.k8s.io/v1", "runtimeclasses"};
constexpr Duration kPoolInterval = 10s;
constexpr Duration kWorkloadInterval = 1s;

/// Bounds one pass, so that a large pool's growth doesn't delay the jobs of other pools.
constexpr std::size_t kMaxAdditionsPerPass = 32;

/// The positions of the watched lists.
enum WatchedByPools : std::uint8_t { pool_list, job_list, pod_list, node_list };

std::vector<PoolObjects> group_by_pool(const std::vector<ObjectList>& watched) {
  std::map<std::pair<std::string, std::string>, PoolObjects> pools;
  for (const auto& pool : watched[pool_list]) {
    if (!is_being_deleted(*pool)) {
      PoolObjects& objects = pools[{namespace_of(*pool), name_of(*pool)}];
      objects.resource = *pool;
      objects.resource["kind"] = "WarmPool";
    }
  }
  std::set<std::string> partly_cached;
  for (const auto& node : watched[node_list]) {
    const std::string uids = annotation_of(*node, kPartlyCachedAnnotation);
    for (const std::string_view uid : split(uids, ',')) {
      partly_cached.emplace(uid);
    }
  }
  for (const auto& [list, members] :
       {std::pair(job_list, &PoolObjects::jobs), std::pair(pod_list, &PoolObjects::pods)}) {
    for (const auto& object : watched[list]) {
      if (const auto pool = pools.find({namespace_of(*object), label_of(*object, kPoolLabel)});
          pool != pools.end()) {
        (pool->second.*members).push_back(object.get());
        if (partly_cached.contains(uid_of(*object))) {
          pool->second.partly_cached.insert(uid_of(*object));
        }
      }
    }
  }
  return pools | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
}

}  // namespace

PoolController::PoolController(ApiClient& api, SlotOptions slot_options, std::string metrics_file)
    : api_(api),
      slot_options_(std::move(slot_options)),
      metrics_file_(std::move(metrics_file)),
      loop_(api,
            {{kWarmPools}, {kJobs, kPoolLabel}, {kPods, kPoolLabel}, {.type = kNodes, .metadata_only = true}},
            [this](const std::vector<ObjectList>& watched, const Cancel&) { return reconcile(watched); }) {}

Result<Duration> PoolController::reconcile(const std::vector<ObjectList>& watched) {
  const std::vector<PoolObjects> pools = group_by_pool(watched);
  logs_.update(pools);
  WarmNodes warm_nodes;
  for (const auto& node : watched[node_list]) {
    for (const auto& [label, value] : at(*node, "metadata", "labels").items()) {
      if (label.starts_with(kWarmLabelPrefix)) {
        warm_nodes[label].insert(name_of(*node));
      }
    }
  }
  const WallTime now = WallClock::now();
  const bool may_release =
      std::ranges::none_of(pools, [&](const PoolObjects& pool) { return has_unscheduled_job(pool, now); });
  Result<> first_failure;
  for (const PoolObjects& pool : pools) {
    const PoolPlan plan = plan_for(pool, may_release, now);
    std::set<std::string> labelled = std::move(warm_nodes[warm_label_of(pool.resource)]);
    warm_nodes.erase(warm_label_of(pool.resource));
    Result<> outcome =
        apply_plan(pool.resource, plan).and_then([&] { return label_nodes(pool, plan, labelled); });
    if (!failed_as(outcome, ErrorKind::stale)) {
      const Result<> status_set =
          api_.set_status(kWarmPools, pool.resource, pool_status_for(pool, plan, labelled, outcome));
      outcome = outcome ? status_set : outcome;
    }
    outcome = outcome.transform_error(with_context("the pool " + name_of(pool.resource)));
    first_failure = first_failure ? outcome : first_failure;
  }
  FL_TRY(replace_file(metrics_file_, pool_metrics_for(pools, now), Durability::process_crash));
  const bool has_all_workloads = FL_TRY(workloads_.update(pools));
  for (const auto& [of_deleted_pool, nodes] : warm_nodes) {
    for (const std::string& node : nodes) {
      FL_TRY(set_label(node, of_deleted_pool, false));
    }
  }
  return first_failure.transform([&] { return has_all_workloads ? kPoolInterval : kWorkloadInterval; });
}

Result<> PoolController::apply_plan(const Json& pool, const PoolPlan& plan) {
  for (const auto& [job, reason] : plan.refusals) {
    FL_TRY(api_.patch(
        kJobs, *job,
        {{"metadata", {{"annotations", {{kRefusedAnnotation, reason.empty() ? Json() : Json(reason)}}}}}}));
    if (!reason.empty()) {
      api_.post_warning(*job, {{"apiVersion", "batch/v1"}, {"kind", "Job"}}, "Refused",
                        "The job can't run: " + reason);
    }
  }
  for (const Json* job : plan.evicted) {
    // Whatever the job's version, since its status changes all the while.
    FL_TRY(api_.patch(kJobs, object_named(namespace_of(*job), name_of(*job)), requeue_patch(*job)));
    api_.post_warning(
        *job, {{"apiVersion", "batch/v1"}, {"kind", "Job"}}, "Evicted",
        "A Pod was evicted, so the job has returned to the queue. That uses none of its retries");
  }
  for (const Json* slot : plan.deletions) {
    FL_TRY(api_.remove(kPods, *slot));
  }
  for (const PoolPlan::Release& one : plan.releases) {
    FL_TRY(release(pool, one));
  }
  for (const SlotClass slot_class : plan.additions | std::views::take(kMaxAdditionsPerPass)) {
    Json slot = slot_for(pool, slot_class, slot_options_);
    add_runtime_handler(slot, FL_TRY(runtime_handler_of(pool)));
    FL_TRY(api_.create(kPods, namespace_of(pool), slot));
  }
  return add_service(pool);
}

/// Deletes the slots, and then unsuspends the job. After a crash in between, the job is still queued and its
/// slots are created again.
Result<> PoolController::release(const Json& pool, const PoolPlan::Release& release) {
  const std::string runtime_handler = FL_TRY(runtime_handler_of(pool));
  for (const Json* slot : release.slots) {
    FL_TRY(api_.remove(kPods, *slot));
  }
  // Read the job again: Kubernetes updates the status of a new suspended Job, and that must not count as a
  // conflict.
  const Json job = FL_TRY(api_.get(kJobs, namespace_of(*release.job), name_of(*release.job)));
  if (at(job, "metadata", "uid") != at(*release.job, "metadata", "uid") ||
      at(job, "metadata", "generation") != at(*release.job, "metadata", "generation") ||
      state_of(job) != JobState::queued) {
    return fail(ErrorKind::stale, "the job {} has changed", name_of(job));
  }
  FL_TRY(api_.patch(kJobs, job, release_patch(job, pool, runtime_handler, WallClock::now())));
  log::info("released {}/{} into {}", namespace_of(job), name_of(job),
            count_of(release.slots.size(), "slot"));
  return {};
}

/// A node keeps its label after the slot has gone, since its cache does.
Result<> PoolController::label_nodes(const PoolObjects& pool, const PoolPlan& plan,
                                     std::set<std::string>& labelled) {
  std::map<std::string, bool> is_warm;
  for (const Json* slot : plan.slots) {
    if (has_condition(*slot, "Ready")) {
      is_warm[node_of(*slot)] |= pool.is_warm(*slot);
    }
  }
  for (const auto& [node, wanted] : is_warm) {
    if (wanted ? labelled.insert(node).second : labelled.erase(node) > 0) {
      FL_TRY(set_label(node, warm_label_of(pool.resource), wanted));
    }
  }
  return {};
}

Result<> PoolController::set_label(const std::string& node, const std::string& label, bool is_set) {
  const Result<> patched =
      api_.patch(kNodes, object_named("", node),
                 {{"metadata", {{"labels", {{label, is_set ? Json("true") : Json()}}}}}});
  return failed_as(patched, ErrorKind::not_found) ? Result<>() : patched;
}

Result<std::string> PoolController::runtime_handler_of(const Json& pool) {
  const std::string name = text_at(pool, "spec", "runtimeClassName");
  return name.empty() ? "" : text_at(FL_TRY(api_.get(kRuntimeClasses, "", name)), "handler");
}

Result<> PoolController::add_service(const Json& pool) {
  const std::string uid = text_at(pool, "metadata", "uid");
  if (!with_service_.contains(uid)) {
    FL_TRY(api_.create_if_missing(kServices, namespace_of(pool), service_for(pool)));
    with_service_.insert(uid);
  }
  return {};
}

}  // namespace feedline::kubernetes
