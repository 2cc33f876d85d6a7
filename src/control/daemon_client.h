// How a command reaches the daemon.
#pragma once

#include "control/control_channel.h"

namespace feedline {

/// Fails as `not_found` if none runs.
Result<ControlChannel> connect_to_daemon(const DaemonHome& home);

/// Starts one in the background if none runs.
Result<ControlChannel> connect_or_start_daemon(const DaemonHome& home, const Environment& environment);

/// Sends a command, and returns the answer that follows its progress.
Result<Message> send_command(ControlChannel channel, const Message& command,
                             const std::function<void(const Progress&)>& on_progress = {},
                             const Cancel& cancel = never_cancel);

/// The same for a program that relies on a daemon of another's. Fails as `unavailable` if none runs.
Result<Message> send_to_daemon(
    const DaemonHome& home, const Message& command, const Cancel& cancel,
    const std::function<void(const Progress&)>& on_progress = [](const Progress&) {});

/// Returns when no daemon runs.
void wait_for_daemon_exit(const DaemonHome& home);

}  // namespace feedline
