#pragma once

#include "app/control/messages.h"

namespace feedline {

/// What `status` and `top` show.
std::string status_as_text(const DaemonStatus& status);

}  // namespace feedline
