#include "app/supervisor/predecessor.h"

#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "control/daemon_client.h"
#include "os/unix_socket.h"

namespace feedline {
namespace {

/// The predecessor's own worker needs longer than this to start, so the successor is almost always first.
constexpr Duration kHelloInterval = 1ms;
constexpr Duration kRestartInterval = 1s;

/// A worker that is just starting has to finish first.
constexpr Duration kTakeOverTimeout = 6min;

Result<pid_t> listener_of(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.pid <= 0) {
    return fail(ErrorKind::failed, "the running daemon is in another PID namespace");
  }
  return peer.pid;
}

}  // namespace

Result<Predecessor> Predecessor::connect(const DaemonHome& home) {
  const Cancel is_late = cancel_after(kTakeOverTimeout);
  std::optional<ControlChannel> restart;
  for (Instant next_restart; !is_late(); std::this_thread::sleep_for(kHelloInterval)) {
    Fd socket = FL_TRY(connect_unix(home.socket()));
    const pid_t pid = FL_TRY(listener_of(socket));
    Predecessor predecessor(ControlChannel(std::move(socket)), pid);
    Result<Settings> settings = expect<Settings>(predecessor.channel_.call(WorkerHello{::getpid()}, is_late));
    if (settings) {
      predecessor.inheritance_.settings = *std::move(settings);
      FL_TRY(predecessor.receive_inheritance(is_late));
      return predecessor;
    }
    // The predecessor hangs up while it has a worker.
    if (SteadyClock::now() > next_restart) {
      restart = FL_TRY(connect_to_daemon(home));
      restart->try_send(Restart());
      next_restart = SteadyClock::now() + kRestartInterval;
    }
  }
  return fail(ErrorKind::failed, "the running daemon does not let go of its worker");
}

Result<> Predecessor::receive_inheritance(const Cancel& cancel) {
  FL_TRY(channel_.send(Done()));
  for (;;) {
    FL_TRY(channel_.receive(cancel));
    for (Fd& socket : channel_.take_descriptors()) {
      ControlChannel& command = last_command_.emplace(std::move(socket));
      const Message message = FL_TRY(command.receive(cancel));
      if (const auto* attach = std::get_if<AttachMount>(&message)) {
        inheritance_.mounts.push_back({.attach = *attach, .descriptors = command.take_descriptors()});
      } else if (std::holds_alternative<EndpointInfo>(message)) {
        inheritance_.sockets = command.take_descriptors();
      } else {
        return {};
      }
      FL_TRY(command.send(Done()));
    }
  }
}

/// The lock's file is replaced, and not waited for. The kernel can keep a killed supervisor in a notification
/// until the next worker has replied to some request.
Result<Fd> Predecessor::end(const DaemonHome& home) {
  const std::string fresh = home.lock() + ".new";
  Fd lock = FL_TRY(lock_file(fresh));
  if (::kill(pid_, 0) != 0 || std::rename(fresh.c_str(), home.lock().c_str()) != 0 ||
      ::kill(pid_, SIGKILL) != 0) {
    return fail_errno("cannot end the running daemon");
  }
  return lock;
}

}  // namespace feedline
