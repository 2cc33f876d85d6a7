#pragma once

#include <optional>

#include "control/control_messages.h"

namespace feedline {

/// The lines that `feedline run` prints after a job of this length: one for each mount that was read. A
/// status is missing if no daemon answered.
std::string run_summary(const std::optional<DaemonStatus>& before, const std::optional<DaemonStatus>& after,
                        Duration length);

}  // namespace feedline
