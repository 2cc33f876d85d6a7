#pragma once

#include "control/daemon_home.h"
#include "frontends/monitor/monitor_handler.h"
#include "view/cache.h"

namespace feedline {

/// The data that the dashboard and Prometheus read. The status comes from the supervisor, since only it knows
/// all mounts.
monitor::Reports monitor_reports(const DaemonHome& home, Cache& cache);

}  // namespace feedline
