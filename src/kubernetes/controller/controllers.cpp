#include "kubernetes/controller/controllers.h"

#include <unistd.h>

#include "kubernetes/controller/network_controller.h"
#include "kubernetes/controller/pool_controller.h"
#include "kubernetes/controller/table_controller.h"
#include "kubernetes/install/cluster_secret.h"
#include "kubernetes/install/uninstall.h"
#include "kubernetes/provisioner/provisioner.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kDropTablesTimeout = 20s;

}  // namespace

Result<> run_controllers(const DaemonHome& home, const Environment& environment, const TenantPolicy& tenants,
                         const Cancel& signalled) {
  ApiClient api(environment);
  const auto setting = [&](const char* name) { return variable(environment, {name}); };
  const SecretName secret{.name_space = setting("FEEDLINE_NAMESPACE"), .name = setting("FEEDLINE_SECRET")};
  FL_TRY(setting("FEEDLINE_OWN_SECRET").empty() ? Result<>() : create_cluster_secret_if_missing(api, secret));
  {
    ClaimStorage claims(tenants);
    const Provisioner provisioner(api, claims);
    const TableController tables(api, home, tenants,
                                 {.flight_url = setting("FEEDLINE_TABLES_URL"),
                                  .name_space = secret.name_space,
                                  .secret = secret.name});
    const PoolController pools(api,
                               {.image = setting("FEEDLINE_IMAGE"),
                                .cluster_assigns_users = setting("FEEDLINE_OPENSHIFT") == "true"},
                               home.pool_metrics());
    const NetworkController networks(api, secret.name_space);
    while (sleep_for(1h, signalled)) {
    }
  }
  ::unlink(home.pool_metrics().c_str());
  return is_uninstalled(api, kDeployments, secret.name_space, "feedline-controller")
             ? drop_all_tables(home, cancel_after(kDropTablesTimeout))
             : Result<>();
}

}  // namespace feedline::kubernetes
