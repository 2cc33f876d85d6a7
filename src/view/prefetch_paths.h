// Fetches files in the order in which a reader has said that it will read them, a bounded window ahead.
//
// While the store has room, they go there and stay. Otherwise they wait in memory, and go once they are read.
// So a dataset of any size streams through, and what is cached of it stays for the next epoch.
#pragma once

#include "view/view.h"

namespace feedline {

inline constexpr std::size_t kMaxPrefetchedPaths = 200'000;

/// Returns when the reader is through, or has been idle for long. The paths are relative to the view's root.
/// One that is missing or can't be read is left for the reader to find out.
Result<> prefetch_paths(View& view, std::span<const std::string> paths, const Cancel& cancel);

}  // namespace feedline
