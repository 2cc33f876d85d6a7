#pragma once

#include "view/view.h"

namespace feedline::hub_cache {

/// The content of trees/COMMIT.json, which `snapshot_download` reads in the place of listing the commit.
/// Fails as `too_large` for a commit of very many files, which the client then lists by itself.
Result<std::string> make_tree_file(View& snapshot, const Cancel& cancel);

}  // namespace feedline::hub_cache
