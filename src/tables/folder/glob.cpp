#include "tables/folder/glob.h"

#include <fnmatch.h>

#include <algorithm>
#include <vector>

#include "base/text.h"

namespace feedline::table {

std::optional<Glob> Glob::parse(std::string_view path) {
  const std::size_t special = path.find_first_of("*?[");
  if (special == std::string_view::npos) {
    return std::nullopt;
  }
  const std::size_t start = path.rfind('/', special) + 1;
  return Glob{.folder = std::string(path.substr(0, std::max<std::size_t>(start, 1) - 1)),
              .pattern = std::string(path.substr(start))};
}

bool Glob::matches(std::string_view path) const {
  const std::vector<std::string_view> names = split(path, '/');
  // Whether the parts so far can match the first so many names.
  std::vector<bool> reaches(names.size() + 1);
  reaches[0] = true;
  for (const std::string_view part : split(pattern, '/')) {
    if (part == "**") {
      std::fill(std::ranges::find(reaches, true), reaches.end(), true);
      continue;
    }
    for (std::size_t count = names.size(); count > 0; --count) {
      reaches[count] = reaches[count - 1] &&
                       ::fnmatch(std::string(part).c_str(), std::string(names[count - 1]).c_str(), 0) == 0;
    }
    reaches[0] = false;
  }
  return std::ranges::contains(reaches, true);
}

}  // namespace feedline::table
