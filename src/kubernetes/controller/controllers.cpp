#include "kubernetes/controller/controllers.h"

#include <poll.h>

#include "kubernetes/controller/network_controller.h"
#include "kubernetes/controller/pool_controller.h"
#include "kubernetes/controller/table_controller.h"
#include "kubernetes/provisioner/provisioner.h"
#include "os/unix_socket.h"

namespace feedline::kubernetes {

void run_controllers(const DaemonHome& home, const Environment& environment, const TenantPolicy& tenants,
                     const Fd& signals) {
  ApiClient api(environment);
  ClaimStorage claims(tenants);
  const Provisioner provisioner(api, claims);
  const TableController tables(api, home, tenants);
  const PoolController pools(api, variable(environment, {"FEEDLINE_IMAGE"}));
  const NetworkController networks(api, variable(environment, {"FEEDLINE_NAMESPACE"}));
  while (poll_one(signals, POLLIN, 1h) == 0) {
  }
}

}  // namespace feedline::kubernetes
