// The interface between the worker and feedline-snapshotter.so, which the worker loads only with
// `--snapshotter`.
#pragma once

#include "frontends/snapshotter/snapshotter.h"

namespace feedline::snapshotter {

/// Serves containerd's calls on a listening socket, until the result is destroyed. The module exports such a
/// function under kServeSymbol.
using Serve = Result<std::shared_ptr<void>> (*)(Snapshotter& snapshots, Fd listener);
inline constexpr const char* kServeSymbol = "feedline_serve_snapshots";

}  // namespace feedline::snapshotter
