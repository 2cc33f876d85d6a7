// What the driver has to remember about each published volume, also across its own restarts. The kubelet
// names only the folder when it unpublishes a volume, and the daemon knows nothing of Pods.
#pragma once

#include <set>

#include "base/mutex.h"
#include "kubernetes/client/reconcile_loop.h"
#include "kubernetes/tenants/pod_volume_attributes.h"

namespace feedline::kubernetes {

struct PublishRecord {
  PodName pod;  ///< Empty if it isn't known.
  bool is_writable = true;
  std::set<std::string> credential_files;
};

/// Stores the records. In the background it deletes the records and the tenants' credential files that no
/// mount and no unsent write needs any more. Thread-safe.
class PublishRecords {
 public:
  PublishRecords(DaemonHome home, const TenantPolicy& tenants);

  /// `is_mounted` means that the kubelet repeats its request. The mount may then still use earlier credential
  /// files.
  Result<> record_publish(const Mount& mount, const PodName& pod, bool is_mounted);

  /// A volume with no record is assumed to be writable, and to use every credential file.
  [[nodiscard]] PublishRecord find(const std::string& folder) const;

 private:
  Result<Duration> collect_garbage(const Cancel& cancel);
  [[nodiscard]] std::string path_of(const std::string& folder) const;
  Result<> save(const std::string& folder, const PublishRecord& record) FL_REQUIRES(write_mutex_);

  const DaemonHome home_;
  const TenantPolicy& tenants_;
  const std::string folder_;
  Mutex write_mutex_;  // Orders the changes of the records' files.
  ReconcileLoop loop_;
};

}  // namespace feedline::kubernetes
