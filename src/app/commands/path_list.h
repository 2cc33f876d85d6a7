#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace feedline {

/// Parses a --from-list file, which has one relative path on each line. The result is sorted, has no
/// duplicates, and leaves out paths beneath a folder that is listed too.
Result<std::vector<std::string>> parse_path_list(std::string_view text);

/// Parses the same format, but preserves the order and the duplicates.
Result<std::vector<std::string>> parse_paths_in_order(std::string_view text);

}  // namespace feedline
