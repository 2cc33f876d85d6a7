#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace feedline {

/// How much of a machine's cache a tenant may fill with bytes that can't be evicted. One field is not 0.
struct TenantQuota {
  std::uint64_t bytes = 0;
  double share = 0;
};

/// By the tenant's name. `*` stands for all the others.
using TenantQuotas = std::map<std::string, TenantQuota>;

}  // namespace feedline
