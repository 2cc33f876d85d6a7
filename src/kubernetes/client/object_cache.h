#pragma once

#include "base/condition_variable.h"
#include "kubernetes/client/api_client.h"

namespace feedline::kubernetes {

using ObjectList = std::vector<std::shared_ptr<const Json>>;

/// The selected objects, which are listed once and then follow a watch. Thread-safe.
class ObjectCache {
 public:
  /// `on_change` is called after each change, on the cache's own thread.
  ObjectCache(ApiClient& api, ObjectSelector selector, std::function<void()> on_change);

  /// Waits until the cache shows the client's own changes, so that a controller never repeats a step. So the
  /// client must not change an object of this type that the selector leaves out.
  Result<ObjectList> objects(const Cancel& cancel);

 private:
  void run(const Cancel& cancel);
  Result<> list();
  void apply(const std::string& type, Json object);

  ApiClient& api_;
  const ObjectSelector selector_;
  const std::function<void()> on_change_;
  std::atomic<bool> needs_list_ = true;

  Mutex mutex_;
  ConditionVariable advanced_;
  std::uint64_t version_ FL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, std::shared_ptr<const Json>> objects_
      FL_GUARDED_BY(mutex_);  // By namespace and name.
  std::jthread thread_;
};

}  // namespace feedline::kubernetes
