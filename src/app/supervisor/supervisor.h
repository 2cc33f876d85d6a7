// This folder is the supervisor, the long-lived half of the daemon, which `feedline serve` runs. It owns what
// must survive a crash or an upgrade of the worker: the control socket, the listening sockets and each
// mount's FUSE connection. It restarts the worker, and forwards most commands to it.
#pragma once

#include "control/settings.h"

namespace feedline {

/// Runs the daemon in this process until a command or a signal stops it. After a signal it first uploads the
/// unsent writes, unless SIGINT follows.
Result<> supervise(const DaemonHome& home, const Settings& settings);

}  // namespace feedline
