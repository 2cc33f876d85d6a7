#pragma once

#include "control/daemon_home.h"
#include "frontends/monitor/monitor_handler.h"
#include "view/cache.h"

namespace feedline {

/// What the dashboard and Prometheus read. The status is asked of the supervisor, which knows all mounts.
monitor::Reports monitor_reports(const DaemonHome& home, Cache& cache);

}  // namespace feedline
