#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace feedline {

/// Reads the text of a --from-list file, which has one relative path on each line. The result is in order,
/// with no repeats, and with nothing that lies in a folder which is listed too.
Result<std::vector<std::string>> parse_path_list(std::string_view text);

/// The same paths as they stand, with their repeats.
Result<std::vector<std::string>> parse_paths_in_order(std::string_view text);

}  // namespace feedline
