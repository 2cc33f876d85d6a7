#pragma once

#include "view/view.h"

namespace feedline {

inline Result<> prefetch_paths(View& view, std::span<const std::string> paths, const Cancel& cancel) {
  return view.prefetch_paths(paths, cancel);
}

}  // namespace feedline
