// What the driver has to remember about each Pod's volume, also across its own restarts. The kubelet names
// only the folder when it takes a volume away, and the daemon knows nothing of Pods.
#pragma once

#include <set>

#include "base/mutex.h"
#include "kubernetes/client/reconcile_loop.h"
#include "kubernetes/tenants/volume_attributes.h"

namespace feedline::kubernetes {

struct PublishRecord {
  PodName pod;  ///< Empty if it isn't known.
  bool is_writable = true;
  std::set<std::string> credential_files;
};

/// Until it is destroyed, it also deletes the records and the tenants' credential files that no mount and no
/// unsent write needs any more. Thread-safe.
class PublishRecords {
 public:
  PublishRecords(pools::ApiClient& api, DaemonHome home, const TenantPolicy& tenants);

  /// `is_mounted` tells that the kubelet only repeats itself. The mount may then still use earlier files.
  Result<> record_publish(const Mount& mount, const PodName& pod, bool is_mounted);

  /// A volume with no record may be writable, and may use any of the files that there are.
  [[nodiscard]] PublishRecord find(const std::string& folder) const;

 private:
  Result<Duration> collect_garbage(const Cancel& cancel);
  [[nodiscard]] std::string path_of(const std::string& folder) const;
  Result<> save(const std::string& folder, const PublishRecord& record);

  const DaemonHome home_;
  const TenantPolicy& tenants_;
  const std::string folder_;
  Mutex write_mutex_;
  pools::ReconcileLoop loop_;
};

}  // namespace feedline::kubernetes
