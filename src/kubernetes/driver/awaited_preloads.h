// The preloads of volumes with `preload: wait`. Each goes on between the kubelet's attempts to mount, and is
// repeated while its volume is mounted. The node's annotation names the Pods whose data is not whole, so that
// a pool doesn't call such a slot warm.
#pragma once

#include <set>

#include "base/condition_variable.h"
#include "control/control_messages.h"
#include "kubernetes/client/api_client.h"

namespace feedline::kubernetes {

/// Thread-safe.
class AwaitedPreloads {
 public:
  AwaitedPreloads(ApiClient& api, DaemonHome home, std::string node)
      : api_(api), home_(std::move(home)), node_(std::move(node)) {}
  AwaitedPreloads(AwaitedPreloads&&) = delete;
  ~AwaitedPreloads();

  /// Starts the volume's preloads, or gives them the latest credentials. They end a few minutes after the
  /// last call.
  void keep(const Mount& mount, const std::string& pod_uid);

  /// Waits for the first preload after `keep`. After a failure, the next `keep` tries again.
  Result<> await(const std::string& folder, const Cancel& cancel);

  void end(const std::string& folder);

 private:
  /// mutex_ guards the fields.
  struct Volume {
    Target source;
    std::string pod_uid;
    std::string origin;  // Once it is known, measuring needs no credentials.
    Instant kept;
    std::optional<Result<>> first_outcome;
    std::optional<bool> is_whole;
    bool has_ended = false;
    std::jthread thread;
  };

  void run(Volume& volume, const Cancel& cancel);

  /// Returns how much is cached afterwards.
  std::uint64_t preload(Volume& volume, const Cancel& cancel);
  Result<CachedBytes> measure(Volume& volume, const Cancel& cancel);
  void report(Volume& volume, bool is_whole);
  Result<> update_node();

  ApiClient& api_;
  const DaemonHome home_;
  const std::string node_;
  const Instant started_ = SteadyClock::now();

  Mutex node_mutex_;  // Orders the changes of the annotation. Taken before mutex_.
  std::optional<std::set<std::string>> inherited_ FL_GUARDED_BY(node_mutex_);  // From the previous driver.
  bool is_stopping_ FL_GUARDED_BY(node_mutex_) = false;
  std::string applied_ FL_GUARDED_BY(node_mutex_);

  Mutex mutex_;
  ConditionVariable finished_;
  std::map<std::string, std::unique_ptr<Volume>> volumes_ FL_GUARDED_BY(mutex_);  // By folder.
};

}  // namespace feedline::kubernetes
