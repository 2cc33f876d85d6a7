#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace feedline {

/// Names are in lower case.
using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

/// Empty if there is no such header.
inline std::string_view value_of(const HttpHeaders& headers, std::string_view name) {
  const auto found = std::ranges::find(headers, name, &HttpHeaders::value_type::first);
  return found == headers.end() ? std::string_view() : found->second;
}

}  // namespace feedline
