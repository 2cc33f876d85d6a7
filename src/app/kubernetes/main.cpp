// `feedline-kubernetes driver`, `controller` and `before-uninstall`, as the chart runs them.
#include <poll.h>
#include <unistd.h>

#include "base/log.h"
#include "control/daemon_client.h"
#include "control/final_sync.h"
#include "kubernetes/controller/network_controller.h"
#include "kubernetes/controller/pool_controller.h"
#include "kubernetes/controller/table_controller.h"
#include "kubernetes/driver/etcd_relay.h"
#include "kubernetes/driver/volume_publisher.h"
#include "kubernetes/provisioner/provisioner.h"
#include "net/egress_guard.h"
#include "net/tcp.h"
#include "os/unix_socket.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kWorkerPoll = 20ms;
constexpr Duration kWorkerGrace = 5s;

/// A worker that ends sooner is not started again at once.
constexpr Duration kMinRestartInterval = 1s;

constexpr pools::ResourceType kDaemonSets{"/apis/apps/v1", "daemonsets"};

/// When a node shuts down, the keeper gets its signal within this time of the driver.
constexpr Duration kSupervisorSignalDelay = 1s;

/// Keeps a worker running. The supervisor is in another Pod, and stays when this one is replaced.
class WorkerProcess {
 public:
  WorkerProcess(DaemonHome home, Environment environment)
      : home_(std::move(home)), environment_(std::move(environment)) {}

  Result<> run_until(const Cancel& is_done) {
    while (sleep_for(kWorkerPoll, is_done)) {
      if ((!worker_ || worker_->poll()) && SteadyClock::now() > next_start_) {
        next_start_ = SteadyClock::now() + kMinRestartInterval;
        worker_.emplace(
            FL_TRY(ChildProcess::spawn({.arguments = {program_folder() + "/feedline-worker", home_.socket()},
                                        .environment = environment_,
                                        .descriptors = {{STDERR_FILENO, STDERR_FILENO}}})));
      }
    }
    return {};
  }

  /// The worker writes out its index and ends. No other comes, so there is no answer.
  void stop() {
    std::ignore = send_to_daemon(home_, Restart(), [&, is_late = cancel_after(kWorkerGrace)] {
      return !worker_ || worker_->poll() || is_late();
    });
  }

 private:
  const DaemonHome home_;
  const Environment environment_;
  std::optional<ChildProcess> worker_;
  Instant next_start_;
};

/// Whether there are unsent writes that no later driver would send. In an upgrade the next one goes on with
/// them, and until then the drain blocker keeps the node.
bool is_last_to_send(pools::ApiClient& api, const DaemonHome& home, const std::string& name_space) {
  const auto ask_status = [&] {
    return expect<DaemonStatus>(send_to_daemon(home, GetStatus(), never_cancel));
  };
  const Result<DaemonStatus> status = ask_status();
  if (!status || !has_unsent(status->uploads)) {
    return false;
  }
  // An uninstall may already have taken the right to ask.
  const Result<Json> drivers = api.get(kDaemonSets, name_space, "feedline-driver");
  if (!drivers || pools::is_being_deleted(*drivers)) {
    return true;
  }
  std::this_thread::sleep_for(kSupervisorSignalDelay);
  return ask_status().value_or(DaemonStatus()).stopping;
}

Result<> run_workers(pools::ApiClient& api, const DaemonHome& home, const Environment& environment,
                     const Cancel& signalled) {
  WorkerProcess workers(home, environment);
  FL_TRY(workers.run_until(signalled));
  if (is_last_to_send(api, home, variable(environment, {"FEEDLINE_NAMESPACE"}))) {
    log::info("sending what is unsent before the driver ends");
    std::atomic<bool> has_ended = false;
    const std::jthread sender([&](const std::stop_token& stop) {
      final_sync([&](const Message& command) {
        return send_to_daemon(home, command, [&] { return stop.stop_requested(); });
      });
      has_ended = true;
    });
    FL_TRY(workers.run_until([&] { return has_ended.load(); }));
  }
  workers.stop();
  return {};
}

Result<> run_driver(const DaemonHome& home, const Environment& environment, const TenantPolicy& tenants,
                    const Cancel& signalled) {
  pools::ApiClient api(environment);
  const std::string name_space = variable(environment, {"FEEDLINE_NAMESPACE"});
  const std::string node = variable(environment, {"FEEDLINE_NODE"});
  std::optional<EtcdRelay> relay;
  if (const std::string service = variable(environment, {"FEEDLINE_ETCD_SERVICE"}); !service.empty()) {
    const HostAndPort place = FL_TRY(parse_host_and_port(variable(environment, {"FEEDLINE_ETCD_RELAY"})));
    relay.emplace(api, name_space, service, FL_TRY(listen_tcp(place, ListenScope::loopback)).socket);
  }
  DrainBlocker blocker(api, home, name_space, node);
  VolumePublisher publisher(api, home, tenants, blocker);
  ClaimStorage claims(tenants);
  const std::shared_ptr<void> server =
      FL_TRY(csi::serve({.name = pools::kDriverName,
                         .version = FEEDLINE_VERSION,
                         .node = node,
                         .publish = std::bind_front(&VolumePublisher::publish, &publisher),
                         .unpublish = std::bind_front(&VolumePublisher::unpublish, &publisher),
                         .create = std::bind_front(&ClaimStorage::create, &claims),
                         .find = std::bind_front(&ClaimStorage::find, &claims),
                         .remove = std::bind_front(&ClaimStorage::remove, &claims)},
                        variable(environment, {"FEEDLINE_KUBELET_DIR"})));
  return run_workers(api, home, environment, signalled);
}

void run_controller(const DaemonHome& home, const Environment& environment, const TenantPolicy& tenants,
                    const Fd& signals) {
  pools::ApiClient api(environment);
  ClaimStorage claims(tenants);
  const Provisioner provisioner(api, claims);
  const TableController tables(api, home, tenants);
  const pools::PoolController pools(api, variable(environment, {"FEEDLINE_IMAGE"}));
  const NetworkController networks(api, variable(environment, {"FEEDLINE_NAMESPACE"}));
  while (poll_one(signals, POLLIN, 1h) == 0) {
  }
}

Result<> run_role(std::string_view role) {
  const Fd signals = catch_stop_signals();
  raise_descriptor_limit();
  const Environment environment = current_environment();
  const Cancel signalled = [&] { return poll_one(signals, POLLIN, 0s) != 0; };
  if (role == "before-uninstall") {
    pools::ApiClient api(environment);
    return wait_for_drain_blockers(api, variable(environment, {"FEEDLINE_NAMESPACE"}), signalled);
  }
  FL_TRY(EgressGuard::from(environment));  // A mistake in its rules stops the rollout at the first node.
  const DaemonHome home = FL_TRY(find_home(environment));
  const TenantPolicy tenants(environment, home.state + "/tenants");
  if (role == "driver") {
    return run_driver(home, environment, tenants, signalled);
  }
  run_controller(home, environment, tenants, signals);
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
