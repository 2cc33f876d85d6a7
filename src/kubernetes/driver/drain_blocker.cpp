#include "kubernetes/driver/drain_blocker.h"

#include "base/log.h"
#include "control/daemon_client.h"
#include "control/sync_before_exit.h"
#include "crypto/hash.h"

namespace feedline::kubernetes {
namespace {

constexpr ResourceType kPodTemplates{"/api/v1", "podtemplates"};
constexpr ResourceType kBudgets{"/apis/policy/v1", "poddisruptionbudgets"};

constexpr const char* kBlockerTemplate = "feedline-drain-blocker";

/// The label's value is the Pod's name, so that the budget selects that Pod alone.
constexpr const char* kBlockerLabel = "feedline.io/drain-blocker";

constexpr Duration kBlockerInterval = 2s;

/// How soon a blocker that someone has deleted is created again. Each check costs requests to the API server.
constexpr Duration kBlockerCheckInterval = 10s;

std::vector<WorkspaceStatus> unsent_without_mount(const DaemonStatus& status) {
  std::vector<WorkspaceStatus> left = status.workspaces;
  std::erase_if(left, [&](const WorkspaceStatus& workspace) {
    return !has_unsent(workspace.uploads) ||
           std::ranges::contains(status.mounts, workspace.folder, &MountStatus::folder);
  });
  return left;
}

/// The writer of a read-write volume waits for its own uploads, so those need a blocker only once the volume
/// is unmounted.
bool needs_blocker(const DaemonStatus& status) {
  const auto has_mount = [&](WriteMode writes) {
    return std::ranges::contains(status.mounts, writes, &MountStatus::writes);
  };
  return has_mount(WriteMode::back) || !unsent_without_mount(status).empty() ||
         (has_unsent(status.uploads) && !has_mount(WriteMode::through));
}

}  // namespace

std::string describe_unsent(const WorkspaceStatus& workspace) {
  std::string text = format_text("Writes to {} are not yet sent", workspace.source);
  if (!workspace.uploads.failed.empty()) {
    const UploadFailure& first = workspace.uploads.failed.front();
    text += format_text(" ({}: {})", printable(first.path), first.cause);
  }
  return text +
         ". The node can't be drained until they are. An administrator can list, retry or discard them "
         "with `feedline unsent` in the node's keeper Pod";
}

DrainBlocker::DrainBlocker(ApiClient& api, DaemonHome home, std::string name_space, std::string node)
    : api_(api),
      home_(std::move(home)),
      node_(std::move(node)),
      // A node's name may be too long for a label.
      metadata_({{"name", format_text("{}-{:016x}", kBlockerTemplate, hash64(node_))},
                 {"namespace", std::move(name_space)}}),
      loop_(std::bind_front(&DrainBlocker::reconcile, this)) {}

Result<> DrainBlocker::add() {
  const MutexLock lock(mutex_);
  return create_objects();
}

Result<Duration> DrainBlocker::reconcile(const Cancel& cancel) {
  const MutexLock lock(mutex_);
  const Result<DaemonStatus> status = daemon_status(home_, cancel);
  if (!status || !status->problem.empty()) {
    return kBlockerInterval;  // Only a worker knows what is unsent, so everything stays as it is.
  }
  if (!needs_blocker(*status)) {
    if (pod_exists_ != false) {
      FL_TRY(api_.remove(kPods, {{"metadata", metadata_}}));  // Kubernetes then deletes its budget.
      pod_exists_ = false;
    }
  } else if (pod_exists_ != true || SteadyClock::now() > next_check_) {
    FL_TRY(create_objects());
    next_check_ = SteadyClock::now() + kBlockerCheckInterval;
    for (const WorkspaceStatus& workspace : unsent_without_mount(*status)) {
      // `kubectl describe` finds a node's events by its name in place of its ID.
      api_.post_warning({{"metadata", {{"name", node_}, {"uid", node_}}}},
                        {{"apiVersion", "v1"}, {"kind", "Node"}}, kUnsentWritesReason,
                        describe_unsent(workspace));
    }
  }
  return kBlockerInterval;
}

Result<> DrainBlocker::create_objects() {
  pod_exists_.reset();
  const std::string name = text_of(metadata_, "name");
  const std::string name_space = text_of(metadata_, "namespace");
  const auto add_context = with_context("cannot keep the node from being drained");
  Result<Json> pod = api_.get(kPods, name_space, name);
  if (pod ? has_terminated(*pod) || is_being_deleted(*pod) : failed_as(pod, ErrorKind::not_found)) {
    pod = create_pod();
  }
  Json budget{{"metadata", metadata_},
              {"spec", {{"minAvailable", 1}, {"selector", {{"matchLabels", {{kBlockerLabel, name}}}}}}}};
  budget["metadata"]["ownerReferences"] = owned_by(FL_TRY(pod.transform_error(add_context)), "v1");
  FL_TRY(api_.create_if_missing(kBudgets, name_space, budget).transform_error(add_context));
  pod_exists_ = true;
  return {};
}

Result<Json> DrainBlocker::create_pod() {
  const std::string name = text_of(metadata_, "name");
  const std::string name_space = text_of(metadata_, "namespace");
  for (const ResourceType& kind : {kBudgets, kPods}) {
    FL_TRY(api_.remove(kind, {{"metadata", metadata_}}));
  }
  const Json owner = FL_TRY(api_.get(kPodTemplates, name_space, kBlockerTemplate));
  Json pod = at(owner, "template");
  pod["metadata"].update(metadata_);
  pod["metadata"]["labels"][kBlockerLabel] = name;
  // Without a controller as its owner, the Pod would make `kubectl drain` fail instead of wait.
  pod["metadata"]["ownerReferences"] = owned_by(owner, "v1");
  pod["spec"]["nodeName"] = node_;
  FL_TRY(api_.create(kPods, name_space, pod));
  return api_.get(kPods, name_space, name);
}

}  // namespace feedline::kubernetes
