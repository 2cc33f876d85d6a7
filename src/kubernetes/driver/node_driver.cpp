#include "kubernetes/driver/node_driver.h"

#include <unistd.h>

#include "base/log.h"
#include "control/daemon_client.h"
#include "control/sync_before_exit.h"
#include "kubernetes/csi/csi_server.h"
#include "kubernetes/driver/etcd_relay.h"
#include "kubernetes/driver/pod_volume_publisher.h"
#include "kubernetes/install/keeper.h"
#include "kubernetes/install/uninstall.h"
#include "kubernetes/provisioner/claim_storage.h"
#include "net/tcp.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kWorkerPoll = 20ms;
constexpr Duration kWorkerGrace = 5s;

/// The shortest time between two starts of a worker.
constexpr Duration kMinRestartInterval = 250ms;

constexpr Duration kLastUnmountTimeout = 30s;

/// When a node shuts down, the supervisor gets its signal at most this long after the driver.
constexpr Duration kSupervisorSignalDelay = 1s;

/// Starts a worker, and restarts it whenever it exits. The supervisor is in another Pod, and stays when this
/// one is replaced.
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

  /// Makes the worker write out its index and exit. No new worker starts, so the restart gets no response.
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

/// Whether there are unsent writes that no later driver would upload. In an upgrade the next driver continues
/// with them, and until then the drain blocker protects the node.
bool needs_final_sync(ApiClient& api, const DaemonHome& home, const std::string& name_space) {
  const Result<DaemonStatus> status = daemon_status(home, never_cancel);
  if (!status || !has_unsent(status->uploads)) {
    return false;
  }
  // An error counts as an uninstall, which may already have revoked the permission to read this.
  const Result<Json> drivers = api.get(kDaemonSets, name_space, "feedline-driver");
  if (!drivers || is_being_deleted(*drivers)) {
    return true;
  }
  std::this_thread::sleep_for(kSupervisorSignalDelay);
  return daemon_status(home, never_cancel).value_or(DaemonStatus()).stopping;
}

/// The node's zone. It is saved, since a worker has to start while the API server is away too.
std::string zone_of_node(ApiClient& api, const DaemonHome& home, const std::string& name) {
  const std::string file = home.state + "/zone";
  const Result<Json> node = api.get(kNodes, "", name);
  if (!node) {
    log::warning("cannot read this node's zone: {}", node.error().message);
    return read_file(file, kKiB).value_or("");
  }
  std::string zone =
      lower_case(text_of(field_of(field_of(*node, "metadata"), "labels"), "topology.kubernetes.io/zone"));
  std::ignore = replace_file(file, zone, Durability::process_crash);
  return zone;
}

Result<> run_workers(ApiClient& api, const DaemonHome& home, const Environment& environment,
                     const Cancel& signalled) {
  Environment of_worker = environment;
  of_worker.try_emplace("FEEDLINE_ZONE", zone_of_node(api, home, variable(environment, {"FEEDLINE_NODE"})));
  WorkerProcess workers(home, of_worker);
  FL_TRY(announce_driver(home, environment));
  FL_TRY(workers.run_until(signalled));
  const std::string name_space = variable(environment, {"FEEDLINE_NAMESPACE"});
  const bool is_last = is_uninstalled(api, kDaemonSets, name_space, "feedline-driver");
  if (is_last) {
    // The kubelet may have yet to unmount the volumes of slots.
    FL_TRY(workers.run_until([&, is_late = cancel_after(kLastUnmountTimeout)] {
      return is_late() || daemon_status(home, is_late).value_or(DaemonStatus()).mounts.empty();
    }));
  }
  if (needs_final_sync(api, home, name_space)) {
    log::info("sending what is unsent before the driver ends");
    std::atomic<bool> has_ended = false;
    const std::jthread sender([&](const std::stop_token& stop) {
      sync_before_exit([&](const Message& command) {
        return send_to_daemon(home, command, [&] { return stop.stop_requested(); });
      });
      has_ended = true;
    });
    FL_TRY(workers.run_until([&] { return has_ended.load(); }));
  }
  workers.stop();
  if (is_last) {
    remove_credentials(home);
  }
  return {};
}

}  // namespace

Result<> run_driver(const std::string& version, const DaemonHome& home, const Environment& environment,
                    const TenantPolicy& tenants, const Cancel& signalled) {
  ApiClient api(environment);
  const std::string name_space = variable(environment, {"FEEDLINE_NAMESPACE"});
  const std::string node = variable(environment, {"FEEDLINE_NODE"});
  std::optional<EtcdRelay> relay;
  if (const std::string service = variable(environment, {"FEEDLINE_ETCD_SERVICE"}); !service.empty()) {
    const HostAndPort address = FL_TRY(parse_host_and_port(variable(environment, {"FEEDLINE_ETCD_RELAY"})));
    relay.emplace(api, name_space, service, FL_TRY(listen_tcp(address, ListenScope::loopback)).socket);
  }
  DrainBlocker blocker(api, home, name_space, node);
  PodVolumePublisher publisher(api, home, tenants, blocker, node);
  ClaimStorage claims(tenants);
  const std::shared_ptr<void> server =
      FL_TRY(csi::serve({.name = kDriverName,
                         .version = version,
                         .node = node,
                         .publish = std::bind_front(&PodVolumePublisher::publish, &publisher),
                         .unpublish = std::bind_front(&PodVolumePublisher::unpublish, &publisher),
                         .create = std::bind_front(&ClaimStorage::create, &claims),
                         .find = std::bind_front(&ClaimStorage::find, &claims),
                         .remove = std::bind_front(&ClaimStorage::remove, &claims)},
                        variable(environment, {"FEEDLINE_KUBELET_DIR"})));
  return run_workers(api, home, environment, signalled);
}

}  // namespace feedline::kubernetes
