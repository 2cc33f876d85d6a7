#pragma once

#include "os/process.h"

namespace feedline {

/// In a caller's environment, it names someone who is not the machine's owner, such as a namespace of
/// Kubernetes. No two tenants have the same principal or share unsent writes, and their requests go only
/// where the `TenantGuard` lets them.
inline constexpr const char* kTenantVariable = "FEEDLINE_TENANT";

/// Empty for the machine's owner.
std::string tenant_in(const Environment& environment);

}  // namespace feedline
