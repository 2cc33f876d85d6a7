#pragma once

#include "control/control_messages.h"

namespace feedline {

/// What `status` and `top` show.
std::string status_as_text(const DaemonStatus& status);

}  // namespace feedline
