// This folder holds the controllers, which run in one Pod of the cluster. They reconcile WarmPools and
// CachedTables, and maintain the list of networks that tenants may not reach. The provisioner runs with them.
#pragma once

#include "control/daemon_home.h"
#include "kubernetes/tenants/tenant_policy.h"

namespace feedline::kubernetes {

/// Runs all controllers until `signalled`.
Result<> run_controllers(const DaemonHome& home, const Environment& environment, const TenantPolicy& tenants,
                         const Cancel& signalled);

}  // namespace feedline::kubernetes
