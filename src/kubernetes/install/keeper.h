// The keeper is the Pod of a node's supervisor. Its replacement starts beside it, and takes the mounts over.
#pragma once

#include "control/daemon_home.h"

namespace feedline::kubernetes {

/// Becomes `feedline serve`, once that is safe. It returns only if it is signalled first, or fails.
Result<> run_keeper(const DaemonHome& home, const Environment& environment, const Cancel& signalled);

/// Succeeds once this Pod's supervisor is the node's.
Result<> check_keeper(const DaemonHome& home);

/// A worker may be newer than its supervisor, and not older. So a new keeper waits for this call by a driver
/// of its own image.
Result<> announce_driver(const DaemonHome& home, const Environment& environment);

}  // namespace feedline::kubernetes
