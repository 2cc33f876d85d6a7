// This folder is the program `feedline-kubernetes`, which the Helm chart runs in three roles: `driver`,
// `controller` and `before-uninstall`. Their code is in src/kubernetes.
#include <poll.h>

#include "base/log.h"
#include "kubernetes/controller/controllers.h"
#include "kubernetes/driver/drain_blocker.h"
#include "kubernetes/driver/node_driver.h"
#include "net/egress_guard.h"
#include "os/unix_socket.h"

namespace feedline::kubernetes {
namespace {

Result<> run_role(std::string_view role) {
  const Fd signals = catch_stop_signals();
  raise_descriptor_limit();
  const Environment environment = current_environment();
  const Cancel signalled = [&] { return poll_one(signals, POLLIN, 0s) != 0; };
  if (role == "before-uninstall") {
    ApiClient api(environment);
    return wait_for_drain_blockers(api, variable(environment, {"FEEDLINE_NAMESPACE"}), signalled);
  }
  FL_TRY(EgressGuard::from(environment));  // A mistake in its rules stops the rollout at the first node.
  const DaemonHome home = FL_TRY(find_home(environment));
  const TenantPolicy tenants(environment, home.state + "/tenants");
  if (role == "driver") {
    return run_driver(FEEDLINE_VERSION, home, environment, tenants, signalled);
  }
  run_controllers(home, environment, tenants, signals);
  return {};
}

}  // namespace
}  // namespace feedline::kubernetes

int main(int count, char** arguments) {
  const std::string_view role = count == 2 ? arguments[1] : "";
  if (role != "driver" && role != "controller" && role != "before-uninstall") {
    fmt::print(stderr,
               "Usage: feedline-kubernetes driver|controller|before-uninstall. The Helm chart runs them\n");
    return 2;
  }
  feedline::log::start(role);
  const feedline::Result<> outcome = feedline::kubernetes::run_role(role);
  if (!outcome) {
    feedline::log::error("{}", outcome.error().message);
  }
  return outcome ? 0 : 1;
}
