// Helm deletes the chart's objects all at once, with the rights that the Pods would need to clean up. So a
// hook first ends the controller and the drivers in order.
#pragma once

#include "control/daemon_home.h"
#include "kubernetes/client/api_client.h"

namespace feedline::kubernetes {

/// Fails, and changes nothing, if Pods still use volumes after a few minutes. `own_secret` is deleted, unless
/// it is empty.
Result<> prepare_uninstall(ApiClient& api, const std::string& name_space, const std::string& own_secret,
                           const Cancel& cancel);

/// Whether that hook is what ends this workload.
bool is_uninstalled(ApiClient& api, ResourceType kind, const std::string& name_space,
                    const std::string& name);

/// Deletes the files beside the daemon's socket that hold a secret. The worker must have ended.
void remove_credentials(const DaemonHome& home);

}  // namespace feedline::kubernetes
