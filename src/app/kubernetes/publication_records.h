// What the driver has to remember about each Pod's volume, also across its own restarts. The kubelet names
// only the folder when it takes a volume away, and the daemon knows nothing of Pods.
#pragma once

#include <set>

#include "app/kubernetes/attributes.h"
#include "base/mutex.h"
#include "pools/loop.h"

namespace feedline::kubernetes {

struct PublicationRecord {
  PodName pod;  ///< Empty if it isn't known.
  bool is_writable = true;
  std::set<std::string> credential_files;
};

/// Until it is destroyed, it also deletes the records and the tenants' credential files that no mount and no
/// unsent write needs any more. Thread-safe.
class PublicationRecords {
 public:
  PublicationRecords(pools::Api& api, Home home, const Tenants& tenants);

  /// `is_mounted` tells that the kubelet only repeats itself. The mount may then still use earlier files.
  Result<> note(const Mount& mount, const PodName& pod, bool is_mounted);

  /// A volume with no record may be writable, and may use any of the files that there are.
  [[nodiscard]] PublicationRecord find(const std::string& folder) const;

 private:
  Result<Duration> sweep(const Cancel& cancel);
  [[nodiscard]] std::string path_of(const std::string& folder) const;
  Result<> save(const std::string& folder, const PublicationRecord& record);

  const Home home_;
  const Tenants& tenants_;
  const std::string folder_;
  Mutex writing_;
  pools::Loop loop_;
};

}  // namespace feedline::kubernetes
