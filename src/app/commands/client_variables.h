// What `feedline env` prints.
#pragma once

#include "control/control_messages.h"

namespace feedline {

Environment client_variables(const EndpointInfo& endpoint);

/// For a POSIX shell's `eval`.
std::string as_exports(const Environment& variables);

}  // namespace feedline
