#include "kubernetes/controller/pool_controller.h"

#include <map>
#include <ranges>

#include "base/log.h"
#include "base/units.h"

namespace feedline::kubernetes {
namespace {

constexpr ResourceType kWarmPools{"/apis/feedline.io/v1alpha1", "warmpools"};
constexpr Duration kPoolInterval = 10s;

/// Bounds one pass, so that a large pool's growth doesn't delay the jobs of other pools.
constexpr std::size_t kMaxAdditionsPerPass = 32;

/// Each warm node adds a term to a new slot's affinity.
constexpr std::size_t kMaxWarmNodes = 256;

std::string why_not_warm(const Json& slot) {
  if (node_of(slot).empty()) {
    return "waits for a node. " + text_at(condition_of(slot, "PodScheduled"), "message");
  }
  for (const char* kind : {"initContainerStatuses", "containerStatuses"}) {
    for (const Json& container : at(slot, "status", kind)) {
      if (std::string cause = text_at(container, "state", "waiting", "message"); !cause.empty()) {
        return "can't start: " + cause;
      }
    }
  }
  return "fetches its images and sources. Its events tell of any fault";
}

Json status_for(const Json& pool, const PoolPlan& plan, const Result<>& outcome) {
  StatusCondition ready{.type = "Ready",
                        .is_true = plan.additions.empty(),
                        .reason = plan.additions.empty() ? "Warm" : "Warming"};
  std::set<std::string> nodes;
  std::uint64_t warm = 0;
  for (const Json* slot : plan.slots) {
    if (has_condition(*slot, "Ready")) {
      ++warm;
      nodes.insert(node_of(*slot));
    } else if (ready.message.empty()) {
      ready = {.type = "Ready",
               .reason = "Warming",
               .message = format_text("The Pod {} {}", name_of(*slot), why_not_warm(*slot))};
    }
  }
  for (const Json& node : at(pool, "status", "warmNodes")) {
    if (nodes.size() < kMaxWarmNodes) {
      nodes.insert(text_of(node));
    }
  }
  if (!outcome) {
    ready = {.type = "Ready", .reason = "Failed", .message = outcome.error().message};
  }
  return {
      {"observedGeneration", at(pool, "metadata", "generation")},
      {"used", plan.used},
      {"idle", std::ranges::count_if(plan.slots, [](const Json* slot) { return !node_of(*slot).empty(); })},
      {"warm", warm},
      {"queued", plan.queued},
      {"warmNodes", nodes | std::views::take(kMaxWarmNodes) | std::ranges::to<std::vector>()},
      {"conditions", Json::array({condition_for(pool, ready)})}};
}

}  // namespace

PoolController::PoolController(ApiClient& api, std::string image)
    : api_(api),
      image_(std::move(image)),
      loop_(api, {{kWarmPools}, {kJobs, kPoolLabel}, {kPods, kPoolLabel}},
            [this](const Cancel&) { return reconcile(); }) {}

Result<Duration> PoolController::reconcile() {
  const std::vector<PoolObjects> pools = FL_TRY(list_pools());
  const WallTime now = WallClock::now();
  const bool may_release =
      std::ranges::none_of(pools, [&](const PoolObjects& pool) { return has_unscheduled_job(pool, now); });
  Result<> first_failure;
  for (const PoolObjects& pool : pools) {
    const PoolPlan plan = plan_for(pool, may_release, now);
    Result<> outcome = apply_plan(pool.resource, plan);
    if (!failed_as(outcome, ErrorKind::stale)) {
      const Result<> status_set =
          api_.set_status(kWarmPools, pool.resource, status_for(pool.resource, plan, outcome));
      outcome = outcome ? status_set : outcome;
    }
    outcome = outcome.transform_error(with_context("the pool " + name_of(pool.resource)));
    first_failure = first_failure ? outcome : first_failure;
  }
  return first_failure.transform([] { return kPoolInterval; });
}

Result<std::vector<PoolObjects>> PoolController::list_pools() {
  std::map<std::pair<std::string, std::string>, PoolObjects> pools;
  for (Json& pool : FL_TRY(api_.list({kWarmPools}))) {
    if (!is_being_deleted(pool)) {
      PoolObjects& objects = pools[{namespace_of(pool), name_of(pool)}];
      objects.resource = std::move(pool);
    }
  }
  for (const auto& [kind, members] :
       {std::pair(kJobs, &PoolObjects::jobs), std::pair(kPods, &PoolObjects::pods)}) {
    for (Json& object : FL_TRY(api_.list({kind, kPoolLabel}))) {
      const auto pool = pools.find({namespace_of(object), text_at(object, "metadata", "labels", kPoolLabel)});
      if (pool != pools.end()) {
        (pool->second.*members).push_back(std::move(object));
      }
    }
  }
  return pools | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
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
  for (const Json* slot : plan.deletions) {
    FL_TRY(api_.remove(kPods, *slot));
  }
  for (const PoolPlan::Release& one : plan.releases) {
    FL_TRY(release(pool, one));
  }
  for (const SlotClass slot_class : plan.additions | std::views::take(kMaxAdditionsPerPass)) {
    FL_TRY(api_.create(kPods, namespace_of(pool), slot_for(pool, slot_class, image_)));
  }
  return add_service(pool);
}

/// Deletes the slots, and then unsuspends the job. After a crash in between, the job is still queued and its
/// slots are created again.
Result<> PoolController::release(const Json& pool, const PoolPlan::Release& release) {
  std::set<std::string> nodes;
  for (const Json* slot : release.slots) {
    nodes.insert(node_of(*slot));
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
  const std::string now = std::to_string(WallClock::now().time_since_epoch() / 1s);
  // The job stays on the pool's nodes. A terminating Pod isn't replaced until it has ended, since it still
  // uses the slot.
  const Json placement{{"affinity", node_affinity_for({nodes.begin(), nodes.end()})},
                       {"nodeSelector", at(pool, "spec", "nodeSelector")}};
  const Json spec{
      {"suspend", false}, {"podReplacementPolicy", "Failed"}, {"template", {{"spec", placement}}}};
  FL_TRY(api_.patch(kJobs, job,
                    {{"metadata", {{"annotations", {{kReleasedAnnotation, now}}}}}, {"spec", spec}}));
  log::info("released {}/{} into {}", namespace_of(job), name_of(job),
            count_of(release.slots.size(), "slot"));
  return {};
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
