#pragma once

#include "base/mutex.h"
#include "control/control_messages.h"
#include "hub_cache/repositories.h"
#include "view/inspect.h"
#include "view/view.h"

namespace feedline {

/// Inspects targets and opens their Views, with the daemon's settings. A feedline:// target must be resolved
/// through NamedSources first. Thread-safe.
class ViewFactory {
 public:
  ViewFactory(Cache& cache, Duration retry_timeout) : cache_(cache), retry_timeout_(retry_timeout) {}

  /// From then on, a source that points at the daemon's own S3 endpoint is refused.
  void set_own_access_key(std::string key) { own_access_key_ = std::move(key); }
  [[nodiscard]] Result<> check_not_own_endpoint(const Target& target) const;

  /// With `writable`, it accepts an empty folder, and refuses a target that can't be written.
  Result<Inspection> inspect(const Target& target, const Cancel& cancel, bool writable = false);

  Result<std::string> origin_of(const Target& target, const Cancel& cancel);

  /// These do no I/O if the target has an identity.
  Result<std::shared_ptr<View>> open(const Target& target, View::Options options);
  Result<std::shared_ptr<View>> open(const Mount& mount, std::shared_ptr<Meter> meter = nullptr);

  /// Like `open`, for a view that has to show the changes of a cluster's other members at once.
  Result<std::shared_ptr<View>> open_subscribed(const Target& target, const View::Options& options,
                                                bool has_workspace = false);

  /// The identity of a target that is the whole Hub. It takes no request.
  Result<SourceIdentity> identify_hub(const Target& hub);

  /// The repositories of a mount of the whole Hub, or of a command's target, which needs an identity.
  std::unique_ptr<hub_cache::Repositories> open_hub(const Mount& mount,
                                                    std::shared_ptr<Meter> meter = nullptr);

  /// Lets the views of a Hub branch move to the branch's newest commit, even those that have readers.
  void release_commits(const std::string& origin);

 private:
  Cache& cache_;
  const Duration retry_timeout_;
  std::string own_access_key_;  // Set once, before the first command of a user.

  Mutex mutex_;
  std::vector<std::weak_ptr<View>> branch_views_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
