#pragma once

#include "app/commands/commands.h"

namespace feedline {

/// Mounts the whole Hub for a job of `feedline run`, and returns the folder for its HF_HUB_CACHE. That is
/// empty if a variable names a cache of the user's own. Jobs with the same token and endpoint share the
/// mount, which stays until the daemon stops.
Result<std::string> mount_hub_cache(const Commands& commands);

}  // namespace feedline
