#pragma once

#include "control/settings.h"

namespace feedline {

/// Runs the daemon in this process, until it is stopped by a command or a signal. After a signal it first
/// sends what is unsent, unless SIGINT follows.
Result<> supervise(const DaemonHome& home, const Settings& settings);

}  // namespace feedline
