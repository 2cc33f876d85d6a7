#include "net/tenant.h"

namespace feedline {

std::string tenant_in(const Environment& environment) {
  return variable(environment, {kTenantVariable});
}

}  // namespace feedline
