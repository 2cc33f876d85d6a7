#include "kubernetes/install/uninstall.h"

#include <filesystem>
#include <set>

#include "base/log.h"
#include "kubernetes/pools/pool_slot.h"

namespace feedline::kubernetes {
namespace {

/// Helm waits five minutes. The hook must not go on by itself after Helm has given up.
constexpr Duration kUsersTimeout = 3min;

/// A Pod on a dead node never ends.
constexpr Duration kWorkloadEndTimeout = 45s;

constexpr Duration kUsersPoll = 2s;
constexpr Duration kWorkloadPoll = 200ms;
constexpr std::size_t kMaxNamedUsers = 20;

/// What needs the drivers: Pods with volumes, which could never be unmounted, and nodes with unsent writes.
Result<std::vector<std::string>> find_users(ApiClient& api, const std::string& own_namespace) {
  std::set<std::pair<std::string, std::string>> claims;
  for (const Json& volume : FL_TRY(api.list({kPersistentVolumes}))) {
    if (text_at(volume, "spec", "csi", "driver") == kDriverName) {
      claims.emplace(text_at(volume, "spec", "claimRef", "namespace"),
                     text_at(volume, "spec", "claimRef", "name"));
    }
  }
  std::vector<std::string> users;
  for (const Json& pod : FL_TRY(api.list({kPods}))) {
    const auto is_ours = [&](const Json& volume) {
      const std::string claim = volume.contains("ephemeral")
                                    ? name_of(pod) + '-' + text_at(volume, "name")
                                    : text_at(volume, "persistentVolumeClaim", "claimName");
      return text_at(volume, "csi", "driver") == kDriverName || claims.contains({namespace_of(pod), claim});
    };
    const std::string node = text_at(pod, "spec", "nodeName");
    if (namespace_of(pod) == own_namespace &&
        label_of(pod, "app.kubernetes.io/component") == "drain-blocker") {
      users.push_back("the writes on " + node);
    } else if (!node.empty() && !has_terminated(pod) && !is_slot(pod) &&
               std::ranges::any_of(at(pod, "spec", "volumes"), is_ours)) {
      users.push_back(format_text("the Pod {}/{}", namespace_of(pod), name_of(pod)));
    }
  }
  return users;
}

Result<> wait_for_users(ApiClient& api, const std::string& name_space, const Cancel& cancel) {
  const Cancel is_late = cancel_after(kUsersTimeout);
  for (std::string logged;;) {
    std::vector<std::string> users = FL_TRY(find_users(api, name_space));
    if (users.empty()) {
      return {};
    }
    std::string line = count_of(users.size(), "user");
    users.resize(std::min(users.size(), kMaxNamedUsers));
    for (const std::string& user : users) {
      line += ", " + user;
    }
    if (std::exchange(logged, line) != line) {
      log::warning("waiting for {}", line);
    }
    if (!sleep_for(kUsersPoll, [&] { return cancel() || is_late(); })) {
      return fail(ErrorKind::not_empty,
                  "nothing was removed, since volumes still have {}. End those, and try again", line);
    }
  }
}

Result<> end_workload(ApiClient& api, ResourceType kind, const Json& workload, const Cancel& cancel) {
  const Result<> marked =
      api.patch(kind, workload, {{"metadata", {{"annotations", {{kUninstalledAnnotation, "true"}}}}}});
  FL_TRY(failed_as(marked, ErrorKind::not_found) ? Result<>() : marked);
  FL_TRY(api.remove(kind, workload, ApiClient::Deletion::after_dependents));
  const Cancel is_late = cancel_after(kWorkloadEndTimeout);
  while (api.get(kind, namespace_of(workload), name_of(workload)) &&
         sleep_for(kWorkloadPoll, [&] { return cancel() || is_late(); })) {
  }
  return {};
}

Result<> remove_node_labels(ApiClient& api) {
  for (const Json& node : FL_TRY(api.list({.type = kNodes, .metadata_only = true}))) {
    Json changes;
    for (const auto& [label, value] : at(node, "metadata", "labels").items()) {
      if (label.starts_with(kDataLabelPrefix) || label.starts_with(kWarmLabelPrefix)) {
        changes["labels"][label] = nullptr;
      }
    }
    if (!annotation_of(node, kPartlyCachedAnnotation).empty()) {
      changes["annotations"][kPartlyCachedAnnotation] = nullptr;
    }
    FL_TRY(changes.is_null() ? Result<>()
                             : api.patch(kNodes, object_named("", name_of(node)), {{"metadata", changes}}));
  }
  return {};
}

}  // namespace

Result<> prepare_uninstall(ApiClient& api, const std::string& name_space, const std::string& own_secret,
                           const Cancel& cancel) {
  FL_TRY(wait_for_users(api, name_space, cancel));
  FL_TRY(end_workload(api, kDeployments, object_named(name_space, "feedline-controller"), cancel));
  for (const Json& pod : FL_TRY(api.list({kPods, kPoolLabel}))) {
    FL_TRY(is_slot(pod) ? api.remove(kPods, pod) : Result<>());
  }
  FL_TRY(end_workload(api, kDaemonSets, object_named(name_space, "feedline-driver"), cancel));
  FL_TRY(remove_node_labels(api));
  return own_secret.empty() ? Result<>() : api.remove(kSecrets, object_named(name_space, own_secret));
}

bool is_uninstalled(ApiClient& api, ResourceType kind, const std::string& name_space,
                    const std::string& name) {
  const Json workload = api.get(kind, name_space, name).value_or(Json());
  return is_being_deleted(workload) && !annotation_of(workload, kUninstalledAnnotation).empty();
}

void remove_credentials(const DaemonHome& home) {
  for (const char* name :
       {"client-token", "cluster", "dashboard.html", "data-labels", "kernel-mounts", "monitor-token",
        "publications", "sources", "tables", "tenants", "tls.crt", "tls.key"}) {
    std::error_code error;
    if (std::filesystem::remove_all(format_text("{}/{}", home.state, name), error); error) {
      log::error("cannot remove {}/{}: {}", home.state, name, error.message());
    }
  }
}

}  // namespace feedline::kubernetes
