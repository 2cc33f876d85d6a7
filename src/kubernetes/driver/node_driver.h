// This folder is the CSI driver, of which one runs on each node. It has the node's daemon mount Pods'
// volumes, runs the daemon's worker, and blocks a drain while there are unsent writes. The daemon's
// supervisor runs in another Pod, which the chart calls the keeper, so mounts survive an upgrade of the
// driver.
#pragma once

#include "control/daemon_home.h"
#include "kubernetes/tenants/tenant_policy.h"

namespace feedline::kubernetes {

/// Runs the driver until `signalled`. If no later driver will follow, it first uploads the unsent writes.
Result<> run_driver(const std::string& version, const DaemonHome& home, const Environment& environment,
                    const TenantPolicy& tenants, const Cancel& signalled);

}  // namespace feedline::kubernetes
