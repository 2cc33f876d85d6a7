#pragma once

#include "os/process.h"

namespace feedline {

/// Names a file with the caller's latest credentials, as a JSON object of variables. They replace those of
/// its environment when credentials are renewed, and a null removes one. So a mount follows a rotated Secret.
inline constexpr const char* kRotatedFileVariable = "FEEDLINE_TENANT_ROTATED_FILE";

/// If the file can't be read, as on another machine, the environment stays as it is.
Environment with_rotated_variables(Environment environment);

}  // namespace feedline
