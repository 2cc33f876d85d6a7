// This folder is the client of Kubernetes' API server, a cache of watched objects, and the loop in which each
// controller runs.
#pragma once

#include "kubernetes/api_objects.h"
#include "kubernetes/csi_requests.h"
#include "net/http_client.h"

namespace feedline::kubernetes {

/// A type of resource, given by its path in the API.
struct ResourceType {
  const char* root;
  const char* plural;
};

inline constexpr ResourceType kConfigMaps{"/api/v1", "configmaps"};
inline constexpr ResourceType kNodes{"/api/v1", "nodes"};
inline constexpr ResourceType kPersistentVolumes{"/api/v1", "persistentvolumes"};
inline constexpr ResourceType kPods{"/api/v1", "pods"};
inline constexpr ResourceType kSecrets{"/api/v1", "secrets"};
inline constexpr ResourceType kServices{"/api/v1", "services"};
inline constexpr ResourceType kDaemonSets{"/apis/apps/v1", "daemonsets"};
inline constexpr ResourceType kDeployments{"/apis/apps/v1", "deployments"};
inline constexpr ResourceType kJobs{"/apis/batch/v1", "jobs"};

/// Selects objects of one type by their labels and namespace.
struct ObjectSelector {
  ResourceType type;
  std::string labels;
  std::string name_space;  ///< Empty for all.
  bool metadata_only = false;
};

/// Calls the API server with the Pod's service account. Thread-safe.
///
/// A call fails as `not_found`, as `exists`, as `denied`, or as `stale` if the object has changed since it
/// was read.
class ApiClient {
 public:
  struct Listed {
    std::vector<Json> objects;
    std::uint64_t version = 0;
  };

  enum class Deletion : std::uint8_t { at_once, after_dependents };

  explicit ApiClient(const Environment& environment);

  /// `name_space` is empty for an object that has none.
  Result<Json> get(ResourceType kind, const std::string& name_space, const std::string& name);
  Result<std::vector<Json>> list(const ObjectSelector& selector);
  Result<Listed> list_with_version(const ObjectSelector& selector);
  Result<> create(ResourceType kind, const std::string& name_space, const Json& object);
  Result<> create_if_missing(ResourceType kind, const std::string& name_space, const Json& object);

  /// Decodes a Secret's values. An empty name stands for an empty Secret.
  Result<csi::StringMap> read_secret(const std::string& name_space, const std::string& name);

  /// Merges `changes` into the object. If the object has its version, nobody may have changed it since.
  Result<> patch(ResourceType kind, const Json& object, Json changes);

  /// Does nothing if the object already has that status.
  Result<> set_status(ResourceType kind, const Json& object, const Json& status);

  /// Deletes with no grace period. It is no error if the object is already gone.
  Result<> remove(ResourceType kind, const Json& object, Deletion deletion = Deletion::at_once);

  /// Passes on each event after `version`. Returns after a few minutes, and fails as `expired` if the server
  /// no longer has those events.
  Result<> watch(const ObjectSelector& selector, std::uint64_t version,
                 const std::function<void(const std::string& type, Json object)>& on_event,
                 const Cancel& cancel);

  /// The highest version that this client's changes have given to an object of that type.
  std::uint64_t last_written(ResourceType kind);

  /// Passes on the end of a container's log, and what follows until the container has ended.
  Result<> follow_log(const Json& pod, const std::string& container,
                      const std::function<void(std::string_view text)>& on_text, const Cancel& cancel);

  /// Adds a warning to the object's events. `type` has the object's `apiVersion` and `kind`, which a list
  /// omits.
  void post_warning(const Json& object, Json type, const std::string& reason, const std::string& message);

 private:
  Result<> write(ResourceType kind, const std::string& method, const std::string& path, const Json& body);
  Result<Json> send(HttpRequest request, const Cancel& cancel, const HttpClient::BodySink& sink = {});

  const std::string server_;
  HttpClient http_;
  Mutex mutex_;
  std::map<std::string, std::uint64_t> last_written_ FL_GUARDED_BY(mutex_);  // By the type's plural.
};

/// All that `patch` and `remove` need of an object, whatever its version.
inline Json object_named(const std::string& name_space, const std::string& name) {
  return {{"metadata", {{"namespace", name_space}, {"name", name}}}};
}

inline std::uint64_t version_of(const Json& object) {
  return count_at(object, "metadata", "resourceVersion");
}

}  // namespace feedline::kubernetes
