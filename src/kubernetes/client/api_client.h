// This folder is the client of Kubernetes' API server, and the loop in which each controller runs.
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

inline constexpr ResourceType kPods{"/api/v1", "pods"};
inline constexpr ResourceType kSecrets{"/api/v1", "secrets"};
inline constexpr ResourceType kServices{"/api/v1", "services"};
inline constexpr ResourceType kJobs{"/apis/batch/v1", "jobs"};

/// Selects objects of one type by their labels and namespace.
struct ObjectSelector {
  ResourceType type;
  std::string labels;
  std::string name_space;  ///< Empty for all.
};

/// Calls the API server with the Pod's service account. Thread-safe.
///
/// A call fails as `not_found`, as `exists`, or as `stale` if the object has changed since it was read.
class ApiClient {
 public:
  explicit ApiClient(const Environment& environment);

  /// `name_space` is empty for an object that has none.
  Result<Json> get(ResourceType kind, const std::string& name_space, const std::string& name);
  Result<std::vector<Json>> list(const ObjectSelector& selector);
  Result<> create(ResourceType kind, const std::string& name_space, const Json& object);
  Result<> create_if_missing(ResourceType kind, const std::string& name_space, const Json& object);

  /// Decodes a Secret's values. An empty name stands for an empty Secret.
  Result<csi::StringMap> read_secret(const std::string& name_space, const std::string& name);

  /// Merges `changes` into the object, unless someone has changed the object since it was read.
  Result<> patch(ResourceType kind, const Json& object, Json changes);

  /// Does nothing if the object already has that status.
  Result<> set_status(ResourceType kind, const Json& object, const Json& status);

  /// Deletes with no grace period. It is no error if the object is already gone.
  Result<> remove(ResourceType kind, const Json& object);

  /// Calls `on_change` at the start and after each change. Returns after a few minutes.
  Result<> watch(const ObjectSelector& selector, const std::function<void()>& on_change,
                 const Cancel& cancel);

  /// Adds a warning to the object's events. `type` has the object's `apiVersion` and `kind`, which a list
  /// omits.
  void post_warning(const Json& object, Json type, const std::string& reason, const std::string& message);

 private:
  Result<Json> send(const std::string& method, const std::string& path, const Json& body = {});
  Result<Json> send(HttpRequest request, const Cancel& cancel, const HttpClient::BodySink& sink);

  const std::string server_;
  HttpClient http_;
};

}  // namespace feedline::kubernetes
