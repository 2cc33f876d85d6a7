#pragma once

#include "core/preload_types.h"
#include "view/view.h"

namespace feedline::cluster {

/// Lists the top folders of a selection's trees, until there is a subfolder for each of `wanted` parts, or
/// that would take too many listings. The folders that it has listed move from `trees` to `folders`.
Result<> expand_trees(Catalog& catalog, PreloadSelection& selection, std::size_t wanted,
                      const Cancel& cancel);

/// Divides a selection into at most `count` parts. Neighbours stay together, since one request lists many of
/// them.
std::vector<PreloadSelection> divide_selection(const PreloadSelection& selection, std::size_t count);

}  // namespace feedline::cluster
