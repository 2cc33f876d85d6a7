#pragma once

#include "kubernetes/client/reconcile_loop.h"
#include "kubernetes/provisioner/claim_storage.h"

namespace feedline::kubernetes {

/// Gives each claim of our StorageClasses a volume, and deletes those that are released, until it is
/// destroyed. It keeps to the annotations and parameters of Kubernetes' own external provisioner.
class Provisioner {
 public:
  Provisioner(pools::ApiClient& api, ClaimStorage& claims);

 private:
  Result<Duration> provision_all(const Cancel& cancel);
  Result<Duration> reclaim_all(const Cancel& cancel);
  Result<> provision(const Json& claim, const Cancel& cancel);
  Result<> reclaim(const Json& volume, const Cancel& cancel);

  pools::ApiClient& api_;
  ClaimStorage& claims_;
  pools::ReconcileLoop provision_loop_;
  pools::ReconcileLoop reclaim_loop_;  // It may take long.
};

}  // namespace feedline::kubernetes
