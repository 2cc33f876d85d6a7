#pragma once

#include "os/process.h"

namespace feedline {

/// In a caller's environment, this variable names a tenant: someone who is not the machine's owner, such as a
/// Kubernetes namespace. No two tenants have the same principal or share unsent writes, and their requests go
/// only where the `EgressGuard` allows.
inline constexpr const char* kTenantVariable = "FEEDLINE_TENANT";

/// Empty for the machine's owner.
inline std::string tenant_in(const Environment& environment) {
  return variable(environment, {kTenantVariable});
}

/// A namespace is the tenant with this prefix before its name.
inline constexpr std::string_view kNamespaceTenant = "namespace ";

/// The tenant as quotas and metrics name it.
inline std::string tenant_name_in(const Environment& environment) {
  const std::string tenant = tenant_in(environment);
  return tenant.substr(tenant.starts_with(kNamespaceTenant) ? kNamespaceTenant.size() : 0);
}

}  // namespace feedline
