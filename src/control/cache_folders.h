// A cache may have several folders, one for each disk. All hold cached objects, and their order plays no part
// in that. One of them is the *main folder*, which also holds what exists only once: unsent writes, this
// machine's volumes, containers' snapshots, the listings, and the member's identity.
#pragma once

#include <string>
#include <vector>

#include "control/settings.h"

namespace feedline {

/// Returns the usable folder that has unsent writes, or else other state that can't be fetched again, or else
/// was the main folder last time, or else comes first. `state_folder` is the daemon's.
std::string choose_main_cache_folder(const std::vector<std::string>& folders,
                                     const std::string& state_folder);

/// A worker calls this before it opens the cache. It chooses another main folder if `settings.cache_dir`
/// can't be used any more, and remembers the choice. What the user has to know about state that lies in other
/// folders, also in those that are no longer listed, is logged and put into `settings.cache_notices`.
void settle_cache_folders(Settings& settings, const std::string& state_folder);

}  // namespace feedline
