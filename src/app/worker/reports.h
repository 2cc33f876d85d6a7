#pragma once

#include "app/control/home.h"
#include "cache/cache.h"
#include "frontends/monitor/service.h"

namespace feedline {

/// What the dashboard and Prometheus read. The status is asked of the supervisor, which knows all mounts.
monitor::Reports monitor_reports(const DaemonHome& home, Cache& cache);

}  // namespace feedline
