#include "kubernetes/controller/pool_status.h"

#include <ranges>

#include "base/dates.h"

namespace feedline::kubernetes {
namespace {

constexpr std::size_t kMaxListedNodes = 256;

std::string why_not_warm(const Json& slot) {
  if (node_of(slot).empty()) {
    return "waits for a node. " + text_at(condition_of(slot, "PodScheduled"), "message");
  }
  if (has_condition(slot, "Ready")) {
    return "has only a part of its sources, since its node's cache has no room for all";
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

std::uint64_t longest_wait_seconds(const PoolObjects& pool, WallTime now) {
  WallTime oldest = now;
  for (const Json* job : pool.jobs) {
    if (state_of(*job) == JobState::queued) {
      oldest = std::min(
          oldest, parse_date(text_at(*job, "metadata", "creationTimestamp"), DateForm::iso).value_or(now));
    }
  }
  return (now - oldest) / 1s;
}

}  // namespace

Json pool_status_for(const PoolObjects& pool, const PoolPlan& plan, const std::set<std::string>& warm_nodes,
                     const Result<>& outcome) {
  const auto is_warm = [&](const Json* slot) { return pool.is_warm(*slot); };
  StatusCondition ready{.type = "Ready",
                        .is_true = plan.additions.empty(),
                        .reason = plan.additions.empty() ? "Warm" : "Warming"};
  if (!outcome) {
    ready = {.type = "Ready", .reason = "Failed", .message = outcome.error().message};
  } else if (const auto cold = std::ranges::find_if_not(plan.slots, is_warm); cold != plan.slots.end()) {
    ready = {.type = "Ready",
             .reason = "Warming",
             .message = format_text("The Pod {} {}", name_of(**cold), why_not_warm(**cold))};
  }
  return {
      {"observedGeneration", at(pool.resource, "metadata", "generation")},
      {"used", plan.used},
      {"idle", std::ranges::count_if(plan.slots, [](const Json* slot) { return !node_of(*slot).empty(); })},
      {"warm", std::ranges::count_if(plan.slots, is_warm)},
      {"queued", plan.queued},
      {"warmNodes", warm_nodes | std::views::take(kMaxListedNodes) | std::ranges::to<std::vector>()},
      {"conditions", Json::array({condition_for(pool.resource, ready)})}};
}

std::string pool_metrics_for(const std::vector<PoolObjects>& pools, WallTime now) {
  std::string text;
  const auto add = [&](const char* name, const char* help, const auto& value_of) {
    text += format_text("# HELP feedline_pool_{0} {1}\n# TYPE feedline_pool_{0} gauge\n", name, help);
    for (const PoolObjects& pool : pools) {
      // Kubernetes allows nothing in these names that would need an escape.
      text += format_text("feedline_pool_{}{{namespace=\"{}\",pool=\"{}\"}} {}\n", name,
                          namespace_of(pool.resource), name_of(pool.resource), value_of(pool));
    }
  };
  const auto field = [](const char* part, const char* name) {
    return [=](const PoolObjects& pool) { return count_at(pool.resource, part, name); };
  };
  add("min_slots", "Slots that are held even while idle.", field("spec", "min"));
  add("max_slots", "The most slots at once.", field("spec", "max"));
  add("used_slots", "Slots that jobs have.", field("status", "used"));
  add("idle_slots", "Slots that are held on a node.", field("status", "idle"));
  add("warm_slots", "Idle slots whose images and sources are on their node.", field("status", "warm"));
  add("queued_jobs", "Jobs that wait.", field("status", "queued"));
  add("longest_wait_seconds", "Since the oldest queued job was submitted.",
      [&](const PoolObjects& pool) { return longest_wait_seconds(pool, now); });
  return text;
}

}  // namespace feedline::kubernetes
