#include "app/commands/path_list.h"

#include <algorithm>

#include "sources/address/source_address.h"

namespace feedline {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

Result<std::string> parse_line(std::string_view line) {
  const std::vector<std::string_view> parts = split(line, '/');
  if (line.contains('\0')) {
    return fail(ErrorKind::usage, "it is not plain text. Save the list as UTF-8");
  }
  if (line.starts_with('/') || is_source_address(line) || std::ranges::contains(parts, "..")) {
    return fail(ErrorKind::usage, "{} is not a path below the target. Write it as in train/0001.jpg",
                printable(line));
  }
  std::string path;
  for (const std::string_view part : parts) {
    path = join_path(path, part == "." ? "" : part);
  }
  return path;
}

}  // namespace

Result<std::vector<std::string>> parse_paths_in_order(std::string_view text) {
  text.remove_prefix(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  std::vector<std::string> paths;
  std::size_t number = 0;
  for (const std::string_view line : split(text, text.contains('\n') ? '\n' : '\r')) {
    ++number;
    if (!trim(line).empty()) {
      paths.push_back(
          FL_TRY(parse_line(trim(line)).transform_error(with_context(format_text("line {}", number)))));
    }
  }
  if (paths.empty()) {
    return fail(ErrorKind::usage, "it names no path. Write one on each line");
  }
  return paths;
}

Result<std::vector<std::string>> parse_path_list(std::string_view text) {
  std::vector<std::string> paths = FL_TRY(parse_paths_in_order(text));
  // With a trailing slash, a folder sorts directly before the paths beneath it.
  for (std::string& path : paths) {
    path += path.empty() ? "" : "/";
  }
  std::ranges::sort(paths);
  const auto covered = std::ranges::unique(
      paths, [](const auto& folder, const auto& next) { return next.starts_with(folder); });
  paths.erase(covered.begin(), covered.end());
  for (std::string& path : paths) {
    path.resize(path.empty() ? 0 : path.size() - 1);
  }
  return paths;
}

}  // namespace feedline
