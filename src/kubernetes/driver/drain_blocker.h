// Prevents a node from being drained or scaled down while it has unsent writes.
//
// The writer's own Pod can't do that. The kubelet reports a Pod as finished before it unmounts the volumes,
// the API server deletes a finished Pod at once, and no autoscaler waits for one. Drains also skip the Pods
// of DaemonSets, and ignore a node's annotations. What they all respect is a running Pod with a disruption
// budget. So the driver runs such a Pod on its node, from a template of the chart. The Pod exists from the
// moment that a write-back volume is mounted, since a job often writes its last checkpoint during the drain.
#pragma once

#include "base/mutex.h"
#include "control/control_messages.h"
#include "kubernetes/client/reconcile_loop.h"

namespace feedline::kubernetes {

/// The `reason` of the events that report unsent writes.
inline constexpr const char* kUnsentWritesReason = "UnsentWrites";

/// The message of such an event. It has no figures, so that it stays the same while an upload makes progress.
std::string describe_unsent(const WorkspaceStatus& workspace);

/// Adds and removes this node's blocker Pod as the daemon's status requires, until it is destroyed. The Pod
/// outlives the driver. Thread-safe.
class DrainBlocker {
 public:
  /// `name_space` is the chart's.
  DrainBlocker(ApiClient& api, DaemonHome home, std::string name_space, std::string node);

  /// Creates the blocker at once. Call it after mounting a write-back volume, before the volume's Pod starts.
  Result<> add();

 private:
  Result<Duration> reconcile(const Cancel& cancel);

  Result<> create_objects() FL_REQUIRES(mutex_);
  Result<Json> create_pod() FL_REQUIRES(mutex_);

  ApiClient& api_;
  const DaemonHome home_;
  const std::string node_;
  const Json metadata_;  // Of the Pod, and of its budget.

  Mutex mutex_;  // Held from reading the daemon's status until acting on it.
  std::optional<bool> pod_exists_ FL_GUARDED_BY(mutex_);  // Unknown at first, and after a failure.
  Instant next_check_ FL_GUARDED_BY(mutex_);
  ReconcileLoop loop_;
};

}  // namespace feedline::kubernetes
