// This folder is the program `feedline-kubernetes`, which the Helm chart runs in several roles. Their code is
// in src/kubernetes.
#include <poll.h>

#include "base/log.h"
#include "kubernetes/controller/controllers.h"
#include "kubernetes/driver/node_driver.h"
#include "kubernetes/install/cluster_secret.h"
#include "kubernetes/install/etcd_pod.h"
#include "kubernetes/install/keeper.h"
#include "kubernetes/install/uninstall.h"
#include "net/egress_guard.h"
#include "os/unix_socket.h"

namespace feedline::kubernetes {
namespace {

constexpr std::array kRoles{"driver", "controller",       "keeper",       "check-keeper",
                            "etcd",   "before-uninstall", "rotate begin", "rotate finish"};

Result<> run_role(std::string_view role) {
  const Fd signals = catch_stop_signals();
  raise_descriptor_limit();
  const Environment environment = current_environment();
  const Cancel signalled = [&] { return poll_one(signals, POLLIN, 0s) != 0; };
  const std::string name_space = variable(environment, {"FEEDLINE_NAMESPACE"});
  if (role == "etcd" || role == "before-uninstall" || role.starts_with("rotate")) {
    ApiClient api(environment);
    if (role.starts_with("rotate")) {
      return rotate_cluster_secret(
          api, {.name_space = name_space, .name = variable(environment, {"FEEDLINE_SECRET"})},
          role.ends_with("begin") ? RotationPhase::begin : RotationPhase::finish, signalled);
    }
    return role == "etcd" ? run_etcd_pod(api, environment, signalled)
                          : prepare_uninstall(api, name_space, variable(environment, {"FEEDLINE_OWN_SECRET"}),
                                              signalled);
  }
  const DaemonHome home = FL_TRY(find_home(environment));
  if (role.ends_with("keeper")) {
    return role == "keeper" ? run_keeper(home, environment, signalled) : check_keeper(home);
  }
  FL_TRY(EgressGuard::from(environment));  // A mistake in its rules stops the rollout at the first node.
  const TenantPolicy tenants(environment, home.state + "/tenants");
  return role == "driver" ? run_driver(FEEDLINE_VERSION, home, environment, tenants, signalled)
                          : run_controllers(home, environment, tenants, signalled);
}

}  // namespace
}  // namespace feedline::kubernetes

int main(int count, char** arguments) {
  std::string role;
  for (const char* word : std::span(arguments, count).subspan(1)) {
    role.append(role.empty() ? "" : " ").append(word);
  }
  if (!std::ranges::contains(feedline::kubernetes::kRoles, role)) {
    fmt::print(stderr,
               "Usage: feedline-kubernetes rotate begin|finish. The Helm chart runs its other roles\n");
    return 2;
  }
  feedline::log::start(arguments[1]);
  const feedline::Result<> outcome = feedline::kubernetes::run_role(role);
  if (!outcome) {
    feedline::log::error("{}", outcome.error().message);
  }
  return outcome ? 0 : 1;
}
