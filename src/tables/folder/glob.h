#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace feedline::table {

/// A path with `*`, `?` or `[...]` in its names, and perhaps `**` for any number of folders.
struct Glob {
  std::string folder;   ///< The names before the first that has such a character.
  std::string pattern;  ///< The rest.

  /// Nothing if the path has no such character.
  static std::optional<Glob> parse(std::string_view path);

  /// `path` is relative to `folder`. What lies in a folder that matches, matches too.
  [[nodiscard]] bool matches(std::string_view path) const;
};

}  // namespace feedline::table
