#include "kubernetes/install/keeper.h"

#include <unistd.h>

#include "base/log.h"
#include "control/daemon_client.h"

namespace feedline::kubernetes {
namespace {

// These lie in a volume that lasts as long as the Pod.
constexpr const char* kPidFile = "/run/keeper/pid";
constexpr const char* kServedFile = "/run/keeper/served";

constexpr Duration kKeeperPoll = 500ms;

std::string driver_image_file(const DaemonHome& home) {
  return home.state + "/driver-image";
}

}  // namespace

Result<> run_keeper(const DaemonHome& home, const Environment& environment, const Cancel& signalled) {
  // A keeper that has been replaced is restarted until its Pod is deleted. It must not take the mounts back.
  const bool has_served = ::access(kServedFile, F_OK) == 0;
  const auto may_take_over = [&] {
    return !has_served &&
           (read_file(driver_image_file(home), kKiB) == variable(environment, {"FEEDLINE_IMAGE"}) ||
            daemon_status(home, signalled).value_or(DaemonStatus()).stopping);
  };
  for (bool is_first = true; connect_to_daemon(home) && !may_take_over(); is_first = false) {
    if (is_first) {
      log::info("{}", has_served ? "another keeper has taken over"
                                 : "waiting for this node's driver to be upgraded");
    }
    if (!sleep_for(kKeeperPoll, signalled)) {
      return {};
    }
  }
  FL_TRY(replace_file(kPidFile, std::to_string(::getpid()), Durability::process_crash));
  std::vector<std::string> words{program_folder() + "/feedline", "serve", "--external-worker"};
  if (!has_served) {
    words.emplace_back("--take-over");
  }
  ::execv(words.front().c_str(), ExecArguments(words).data());
  return fail_errno("cannot run {}", words.front());
}

Result<> check_keeper(const DaemonHome& home) {
  const DaemonStatus status = FL_TRY(daemon_status(home, never_cancel));
  if (read_file(kPidFile, kKiB) != std::to_string(status.supervisor_pid)) {
    return fail(ErrorKind::unavailable, "another keeper has the mounts");
  }
  return replace_file(kServedFile, "", Durability::process_crash);
}

Result<> announce_driver(const DaemonHome& home, const Environment& environment) {
  return replace_file(driver_image_file(home), variable(environment, {"FEEDLINE_IMAGE"}),
                      Durability::process_crash);
}

}  // namespace feedline::kubernetes
