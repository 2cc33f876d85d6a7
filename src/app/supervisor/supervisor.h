// This folder is the supervisor, the long-lived half of the daemon, which `feedline serve` runs. It owns what
// must survive a crash or an upgrade of the worker: the control socket, the listening sockets and each
// mount's FUSE connection. It restarts the worker, and forwards most commands to it.
#pragma once

#include "control/settings.h"

namespace feedline {

enum class IfRunning : std::uint8_t { fail, take_over };

/// Runs the daemon in this process until a command or a signal stops it. After a signal it first uploads the
/// unsent writes, unless SIGINT follows.
Result<> supervise(const DaemonHome& home, const Settings& settings, IfRunning if_running);

}  // namespace feedline
