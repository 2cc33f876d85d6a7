// The seam between the worker and feedline-snapshotter.so, which it loads only if it is to be a snapshotter.
#pragma once

#include "frontends/snapshotter/snapshotter.h"

namespace feedline::snapshotter {

/// Answers containerd's calls on a listening socket, until the result is destroyed. The library has one of
/// these under the name below.
using Serve = Result<std::shared_ptr<void>> (*)(Snapshotter& snapshots, Fd listener);
inline constexpr const char* kServeSymbol = "feedline_serve_snapshots";

}  // namespace feedline::snapshotter
