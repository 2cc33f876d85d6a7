#pragma once

#include "kubernetes/api_objects.h"
#include "net/http_client.h"

namespace feedline::pools {

/// A kind of object, and its place in the API.
struct ResourceType {
  const char* root;
  const char* plural;
};

inline constexpr ResourceType kPods{"/api/v1", "pods"};
inline constexpr ResourceType kSecrets{"/api/v1", "secrets"};
inline constexpr ResourceType kJobs{"/apis/batch/v1", "jobs"};

/// Which objects of a kind.
struct ObjectSelector {
  ResourceType type;
  std::string labels;
  std::string name_space;  ///< Empty for all.
};

/// The API server, as a Pod's service account reaches it. Thread-safe.
///
/// A call fails as `not_found`, as `exists`, or as `stale` if the object has changed since it was read.
class ApiClient {
 public:
  explicit ApiClient(const Environment& environment);

  /// `name_space` is empty for an object that has none.
  Result<Json> get(ResourceType kind, const std::string& name_space, const std::string& name);
  Result<std::vector<Json>> list(const ObjectSelector& selector);
  Result<> create(ResourceType kind, const std::string& name_space, const Json& object);

  /// Merges `changes` into the object, unless another has changed that since.
  Result<> patch(ResourceType kind, const Json& object, Json changes);

  /// Does nothing if it has that status.
  Result<> set_status(ResourceType kind, const Json& object, const Json& status);

  /// At once. What is gone already is no error.
  Result<> remove(ResourceType kind, const Json& object);

  /// Calls `on_change` at the start and after each change, for some minutes.
  Result<> watch(const ObjectSelector& selector, const std::function<void()>& on_change,
                 const Cancel& cancel);

  /// Adds a warning to the object's events. `type` is its `apiVersion` and `kind`, which a list leaves out.
  void post_warning(const Json& object, Json type, const std::string& reason, const std::string& message);

 private:
  Result<Json> send(const std::string& method, const std::string& path, const Json& body = {});
  Result<Json> send(HttpRequest request, const Cancel& cancel, const HttpClient::BodySink& sink);

  const std::string server_;
  HttpClient http_;
};

}  // namespace feedline::pools
