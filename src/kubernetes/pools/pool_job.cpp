#include "kubernetes/pools/pool_job.h"

#include <map>

#include "base/units.h"
#include "sources/address/source_address.h"

namespace feedline::kubernetes {
namespace {

/// Orders the jobs of one second, since Kubernetes' creation time is in whole seconds.
constexpr const char* kSubmittedAnnotation = "feedline.io/submitted";

/// How long a finished job stays, so that its log can be read.
constexpr std::chrono::seconds kFinishedJobTtl = std::chrono::days(7);

/// The default port of PyTorch's launcher.
constexpr const char* kRendezvousPort = "29500";

/// The kubelet would otherwise expand $(NAME) in a command or a variable.
std::string escape_dollars(std::string_view text) {
  std::string literal;
  for (const char character : text) {
    literal.append(character == '$' ? 2 : 1, character);
  }
  return literal;
}

std::string service_name(const Json& pool) {
  return "pool-" + name_of(pool);
}

Json variables_for(const Json& pool, const JobSubmission& submission) {
  Environment variables = submission.variables;
  variables.insert(
      {{"WORLD_SIZE", std::to_string(submission.pods)},
       {"MASTER_ADDR",
        submission.pods == 1 ? "localhost" : format_text("{}-0.{}", submission.name, service_name(pool))},
       {"MASTER_PORT", kRendezvousPort}});
  for (const Json& source : at(pool, "spec", "sources")) {
    if (parse_address(text_at(source, "source")).value_or({}).is_whole_hub()) {
      variables.emplace("HF_HUB_CACHE", text_at(source, "mountPath"));
    }
  }
  const Json index{{"fieldPath", "metadata.annotations['batch.kubernetes.io/job-completion-index']"}};
  Json list = Json::array({{{"name", "RANK"}, {"valueFrom", {{"fieldRef", index}}}}});
  for (const auto& [name, value] : variables) {
    list.push_back({{"name", name}, {"value", escape_dollars(value)}});
  }
  return list;
}

/// If a container has a limit but no request for a resource, the limit is its request.
std::map<std::string, double> requests_of(const Json& container) {
  std::map<std::string, double> requests;
  for (const char* kind : {"limits", "requests"}) {
    for (const auto& [resource, amount] : at(container, "resources", kind).items()) {
      requests[resource] = parse_quantity(amount).value_or(0);
    }
  }
  return requests;
}

/// Adds up a Pod's requests as the scheduler does. An init container runs alone, apart from the sidecars that
/// started before it.
std::map<std::string, double> requests_of_pod(const Json& pod) {
  std::map<std::string, double> running;
  std::map<std::string, double> peak = requests_of(pod);
  for (const char* kind : {"initContainers", "containers"}) {
    for (const Json& container : at(pod, kind)) {
      const bool stays =
          kind == std::string_view("containers") || text_at(container, "restartPolicy") == "Always";
      for (const auto& [resource, amount] : requests_of(container)) {
        peak[resource] = std::max(peak[resource], running[resource] + amount);
        running[resource] += stays ? amount : 0;
      }
    }
  }
  return peak;
}

/// With a required affinity or spread, a Pod might not fit where its slot was, and would evict other Pods to
/// get room.
bool has_own_placement(const Json& pod) {
  return std::ranges::any_of(at(pod, "affinity"),
                             [](const Json& affinity) {
                               return !at(affinity, "requiredDuringSchedulingIgnoredDuringExecution").empty();
                             }) ||
         std::ranges::any_of(at(pod, "topologySpreadConstraints"), [](const Json& constraint) {
           return text_at(constraint, "whenUnsatisfiable") == "DoNotSchedule";
         });
}

}  // namespace

Json job_for(const Json& pool, const JobSubmission& submission) {
  Json container{{"name", "main"}, {"image", submission.image}, {"env", variables_for(pool, submission)}};
  for (const std::string& word : submission.command) {
    container["command"].push_back(escape_dollars(word));
  }
  // The slots have decided what the image's tag means.
  if (std::ranges::contains(at(pool, "spec", "images"), Json(submission.image))) {
    container["imagePullPolicy"] = "IfNotPresent";
  }
  // A DataLoader passes its batches through /dev/shm, which by default has only 64 MiB.
  container["volumeMounts"].push_back({{"name", "shared-memory"}, {"mountPath", "/dev/shm"}});
  Json pod = pod_spec_for(pool, container, Json::object());
  pod["volumes"].push_back({{"name", "shared-memory"}, {"emptyDir", {{"medium", "Memory"}}}});
  pod["priorityClassName"] = kJobClass;
  pod["restartPolicy"] = "Never";
  pod["subdomain"] = service_name(pool);
  const Json labels{{kPoolLabel, name_of(pool)}};
  const std::string now = std::to_string(WallClock::now().time_since_epoch().count());
  const Json is_evicted{
      {"action", "Ignore"},
      {"onPodConditions", Json::array({{{"type", "DisruptionTarget"}, {"status", "True"}}})}};
  Json job{{"apiVersion", "batch/v1"},
           {"kind", "Job"},
           {"metadata",
            {{"name", submission.name},
             {"labels", labels},
             {"annotations", {{kSubmittedAnnotation, now}}},
             {"ownerReferences", owned_by(pool)}}},
           {"spec",
            {{"suspend", true},
             {"completionMode", "Indexed"},
             {"completions", submission.pods},
             {"parallelism", submission.pods},
             {"backoffLimit", submission.retries},
             {"ttlSecondsAfterFinished", kFinishedJobTtl.count()},
             {"podFailurePolicy", {{"rules", Json::array({is_evicted})}}},
             {"template", {{"metadata", pod_metadata_for(pool)}, {"spec", pod}}}}}};
  add_queue_label(job, pool);
  return job;
}

void add_runtime_handler(Json& pod, const std::string& runtime_handler) {
  if (!runtime_handler.empty()) {
    pod["metadata"]["annotations"]["io.containerd.cri.runtime-handler"] = runtime_handler;
  }
}

Json release_patch(const Json& job, const Json& pool, const std::string& runtime_handler, WallTime now) {
  // A terminating Pod isn't replaced until it has ended, since it still uses the slot.
  Json patch{
      {"metadata", {{"annotations", {{kReleasedAnnotation, std::to_string(now.time_since_epoch() / 1s)}}}}},
      {"spec", {{"suspend", is_admitted_by_kueue(job)}, {"podReplacementPolicy", "Failed"}}}};
  if (const auto left = parse_number<std::uint32_t>(annotation_of(job, kRetriesLeftAnnotation))) {
    patch["spec"]["backoffLimit"] = count_at(job, "status", "failed") + *left;
  } else {
    // Kubernetes allows this only before the job's first start.
    Json& pod = patch["spec"]["template"];
    pod["spec"] = {{"affinity", affinity_for_warm_nodes(pool)},
                   {"nodeSelector", at(pool, "spec", "nodeSelector")}};
    add_runtime_handler(pod, runtime_handler);
  }
  return patch;
}

/// The other ranks may fail as they lose the evicted one, before Kubernetes has stopped them. So the limit is
/// raised until the job's next release.
Json requeue_patch(const Json& job) {
  const std::uint64_t limit = count_at(job, "spec", "backoffLimit");
  const std::uint64_t left = limit - std::min(limit, count_at(job, "status", "failed"));
  return {
      {"metadata",
       {{"annotations", {{kReleasedAnnotation, nullptr}, {kRetriesLeftAnnotation, std::to_string(left)}}}}},
      {"spec",
       {{"suspend", true}, {"backoffLimit", std::min<std::uint64_t>(limit + slots_needed(job), INT32_MAX)}}}};
}

Json service_for(const Json& pool) {
  return {{"metadata", {{"name", service_name(pool)}, {"ownerReferences", owned_by(pool)}}},
          {"spec",
           {{"clusterIP", "None"},
            {"publishNotReadyAddresses", true},
            {"selector", {{kPoolLabel, name_of(pool)}}}}}};
}

JobState state_of(const Json& job) {
  if (has_condition(job, "Complete") || has_condition(job, "Failed")) {
    return has_condition(job, "Failed") ? JobState::failed : JobState::succeeded;
  }
  if (at(job, "spec", "suspend") != true) {
    return JobState::running;
  }
  const Json& annotations = at(job, "metadata", "annotations");
  if (annotations.contains(kReleasedAnnotation)) {
    return is_admitted_by_kueue(job) ? JobState::admitting : JobState::suspended;
  }
  return annotations.contains(kRefusedAnnotation) ? JobState::refused : JobState::queued;
}

std::string_view name_of(JobState state) {
  constexpr std::array kStates{"queued",    "refused",   "admitting", "running",
                               "suspended", "succeeded", "failed"};
  return kStates.at(std::to_underlying(state));
}

std::string problem_of(const Json& job) {
  return state_of(job) == JobState::refused ? annotation_of(job, kRefusedAnnotation)
                                            : text_at(condition_of(job, "Failed"), "message");
}

std::uint64_t slots_needed(const Json& job) {
  const std::uint64_t at_once = count_at(job, "spec", "parallelism");
  return at(job, "spec").contains("completions") ? std::min(at_once, count_at(job, "spec", "completions"))
                                                 : at_once;
}

std::string refusal_reason(const Json& job, const Json& pool) {
  const Json& pod = at(job, "spec", "template", "spec");
  if (const std::uint64_t most = count_at(pool, "spec", "max"); slots_needed(job) > most) {
    return format_text("it needs {}, and the pool {} has at most {}", count_of(slots_needed(job), "slot"),
                       name_of(pool), most);
  }
  if (text_at(pod, "priorityClassName") != kJobClass ||
      text_at(job, "spec", "template", "metadata", "labels", kPoolLabel) != name_of(pool)) {
    return format_text("its Pods need the priorityClassName {} and the label {}={}", kJobClass, kPoolLabel,
                       name_of(pool));
  }
  for (const auto& [label, value] : at(pod, "nodeSelector").items()) {
    if (at(pool, "spec", "nodeSelector", label.c_str()) != value) {
      return format_text("it selects nodes by {}={}, and the pool doesn't", label, text_of(value));
    }
  }
  if (has_own_placement(pod)) {
    return "its Pods require an affinity or a spread, and a slot has none. Make it a preference";
  }
  for (const auto& [resource, amount] : requests_of_pod(pod)) {
    constexpr double kRounding = 1e-9;
    const Json& available = at(pool, "spec", "resources", resource.c_str());
    if (amount > parse_quantity(available).value_or(0) * (1 + kRounding)) {
      return format_text("a Pod needs {} of {}, and a slot has {}", amount, resource,
                         available.is_null() ? "none" : text_of(available));
    }
  }
  return "";
}

bool is_earlier(const Json& left, const Json& right) {
  const auto key = [](const Json& job) {
    return std::tuple(text_at(job, "metadata", "creationTimestamp"),
                      count_at(job, "metadata", "annotations", kSubmittedAnnotation), name_of(job));
  };
  return key(left) < key(right);
}

}  // namespace feedline::kubernetes
