#pragma once

#include "control/control_messages.h"

namespace feedline {

/// Formats the status in Prometheus's text format.
std::string status_as_metrics(const DaemonStatus& status);

}  // namespace feedline
