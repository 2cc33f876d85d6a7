#include "control/daemon_client.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "os/unix_socket.h"
#include "sources/address/caller_variables.h"

namespace feedline {
namespace {

constexpr Duration kStartPoll = 2ms;
constexpr Duration kDaemonStartTimeout = 8s;

/// The variables that a daemon inherits: its settings and folders, its cluster's network settings, and what
/// its libraries read.
constexpr std::array kDaemonVariables{
    "FEEDLINE_*", "HOME",           "XDG_*",    "PATH",         "TMPDIR",     "TZ",          "LANG",
    "LC_*",       "ETCDCTL_*",      "*_PROXY",  "*_proxy",      "SSL_CERT_*", "*_CA_BUNDLE", "OPENSSL_*",
    "LD_*",       "GLIBC_TUNABLES", "MALLOC_*", "*SAN_OPTIONS", "ARROW_*",    "GRPC_*",      "OMP_*"};

/// A daemon inherits no credentials, since each command brings its own. The exception is the repository of
/// `--store`, which is read on behalf of containerd.
Environment environment_for_daemon(const Environment& environment, const Settings& settings) {
  Environment inherited = variables_matching(environment, kDaemonVariables);
  std::erase_if(inherited, [](const auto& entry) { return entry.first.starts_with("FEEDLINE_CATALOG_"); });
  if (settings.store) {
    inherited.merge(
        variables_to_store({.environment = environment, .directory = "."}, settings.store->scheme));
  }
  return inherited;
}

bool is_locked(const DaemonHome& home) {
  return failed_as(lock_file(home.lock()), ErrorKind::unavailable);
}

std::string last_line_of(const std::string& path) {
  const std::string text(trim(read_file(path, 64 * kMiB).value_or("")));
  return text.substr(text.rfind('\n') + 1);
}

Result<ChildProcess> start_daemon(const DaemonHome& home, const Environment& environment) {
  // Load the settings here too, so that the user sees a mistake without having to read the log.
  const Settings settings = FL_TRY(load_settings({}, environment, home));
  const Fd log = FL_TRY(open_file(home.log(), O_WRONLY | O_APPEND | O_CREAT));
  return ChildProcess::spawn({.arguments = {program_folder() + "/feedline", "serve"},
                              .environment = environment_for_daemon(environment, settings),
                              .directory = ".",
                              .descriptors = {{STDERR_FILENO, log.get()}}});
}

}  // namespace

Result<ControlChannel> connect_to_daemon(const DaemonHome& home) {
  Result<Fd> socket = connect_unix(home.socket());
  if (failed_as(socket, ErrorKind::not_found)) {
    return fail(ErrorKind::not_found, "no daemon is running. `feedline mount` starts one");
  }
  return ControlChannel(FL_TRY(std::move(socket)));
}

Result<ControlChannel> connect_or_start_daemon(const DaemonHome& home, const Environment& environment) {
  FL_TRY(make_private_folder(home.state));
  std::optional<ChildProcess> child;
  Result<Fd> start_lock = std::unexpected(Error());
  for (const Instant deadline = SteadyClock::now() + kDaemonStartTimeout; SteadyClock::now() < deadline;
       std::this_thread::sleep_for(kStartPoll)) {
    Result<ControlChannel> channel = connect_to_daemon(home);
    if (!failed_as(channel, ErrorKind::not_found)) {
      if (child) {
        child->disown();
      }
      return channel;
    }
    if (child && child->poll()) {
      return fail(ErrorKind::failed, "the daemon did not start. {} ends with: {}", home.log(),
                  last_line_of(home.log()));
    }
    // If several commands run at once, only the holder of start.lock starts the daemon. It first waits for a
    // stopping daemon to exit.
    start_lock = start_lock ? std::move(start_lock) : lock_file(home.state + "/start.lock");
    if (!child && start_lock && !is_locked(home)) {
      child.emplace(FL_TRY(start_daemon(home, environment)));
    }
    if (!start_lock && start_lock.error().kind != ErrorKind::unavailable) {
      return std::unexpected(start_lock.error());
    }
  }
  return fail(ErrorKind::failed, "the daemon does not answer at {}. See {}", home.socket(), home.log());
}

Result<Message> send_command(Result<ControlChannel> daemon, const Message& command,
                             const OnProgress& on_progress, const Cancel& cancel) {
  Result<Message> response = FL_TRY(std::move(daemon)).call(command, cancel, {}, on_progress);
  if (failed_as(response, ErrorKind::unavailable)) {
    return fail(ErrorKind::failed, "the daemon ended before it answered. Its log says why");
  }
  return response;
}

Result<Message> send_to_daemon(const DaemonHome& home, const Message& command, const Cancel& cancel,
                               const OnProgress& on_progress) {
  Result<ControlChannel> daemon = connect_to_daemon(home);
  if (!daemon) {
    return fail(ErrorKind::unavailable, "the node's daemon does not answer at {}", home.socket());
  }
  return send_command(std::move(daemon), command, on_progress, cancel);
}

void wait_for_daemon_exit(const DaemonHome& home) {
  while (is_locked(home) && !connect_to_daemon(home)) {
    std::this_thread::sleep_for(kStartPoll);
  }
}

}  // namespace feedline
