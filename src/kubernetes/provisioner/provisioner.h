// This folder provisions volumes dynamically. Provisioner watches PersistentVolumeClaims, and ClaimStorage
// creates and deletes their prefixes in a bucket.
#pragma once

#include "kubernetes/client/reconcile_loop.h"
#include "kubernetes/provisioner/claim_storage.h"

namespace feedline::kubernetes {

/// Creates a volume for each claim of Feedline's StorageClasses, expands it, and deletes released volumes,
/// until it is destroyed. It follows the annotations and parameters of Kubernetes' own external provisioner.
class Provisioner {
 public:
  Provisioner(ApiClient& api, ClaimStorage& claims);

 private:
  Result<Duration> provision_all(const std::vector<ObjectList>& watched, const Cancel& cancel);
  Result<Duration> reclaim_all(const std::vector<ObjectList>& watched, const Cancel& cancel);
  Result<> provision(const Json& claim, const Cancel& cancel);
  Result<> expand(const Json& claim);
  Result<> set_finalizer(const Json& volume, bool is_wanted);
  Result<> reclaim(const Json& volume, const Cancel& cancel);

  ApiClient& api_;
  ClaimStorage& claims_;
  ReconcileLoop provision_loop_;
  ReconcileLoop reclaim_loop_;  // Separate, since deleting a volume may take long.
};

}  // namespace feedline::kubernetes
