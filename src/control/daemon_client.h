// The client side of the control socket.
#pragma once

#include "control/control_channel.h"

namespace feedline {

/// Fails as `not_found` if no daemon is running.
Result<ControlChannel> connect_to_daemon(const DaemonHome& home);

/// Starts a daemon in the background if none is running.
Result<ControlChannel> connect_or_start_daemon(const DaemonHome& home, const Environment& environment);

/// Sends a command, passes each Progress to `on_progress`, and returns the final response. If `daemon` is an
/// error, that is returned.
Result<Message> send_command(Result<ControlChannel> daemon, const Message& command,
                             const OnProgress& on_progress = ignore_progress,
                             const Cancel& cancel = never_cancel);

/// Connects and sends one command, for programs that never start a daemon themselves. Fails as `unavailable`
/// if none is running.
Result<Message> send_to_daemon(const DaemonHome& home, const Message& command, const Cancel& cancel,
                               const OnProgress& on_progress = ignore_progress);

inline Result<DaemonStatus> daemon_status(const DaemonHome& home, const Cancel& cancel) {
  return expect<DaemonStatus>(send_to_daemon(home, GetStatus(), cancel));
}

/// Returns once the daemon has exited, or another one has taken its place.
void wait_for_daemon_exit(const DaemonHome& home);

}  // namespace feedline
