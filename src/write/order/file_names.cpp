#include "write/order/file_names.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/text.h"
#include "core/object.h"
#include "crypto/hash.h"

namespace feedline::writing {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

/// A shorter run of the letters a to f is taken for a word, and not for a hash.
constexpr std::size_t kMinHashLength = 8;

/// That of MD5, which is the shortest digest in use.
constexpr std::size_t kMinDigestLength = 32;

constexpr auto kMarkerWords = std::to_array<std::string_view>(
    {"commit", "complete", "done", "finish", "index", "latest", "manifest", "metadata", "ready", "success"});

constexpr auto kLogExtensions = std::to_array<std::string_view>({"err", "log", "out", "stderr", "stdout"});

/// A number may follow each. The first is Orbax's, the second TensorStore's, and the third the Hub client's.
constexpr auto kTemporarySuffixes =
    std::to_array<std::string_view>({".orbax-checkpoint-tmp", ".__lock", ".incomplete", ".inprogress",
                                     ".partial", ".temp", ".tmp", "-tmp", "_tmp"});

constexpr auto kTemporaryPrefixes =
    std::to_array<std::string_view>({"tmp-", "tmp_", "tmp.", ".tmp-", ".tmp_", ".tmp."});

/// `mkdtemp` in Python and `.tmpXXXXXX` in Rust add this many random characters, or more.
constexpr std::size_t kMinRandomLength = 6;

std::string_view name_in(std::string_view path) {
  return path.substr(parent_prefix(path).size());
}

/// Nothing unless the name looks temporary. The result is the name itself if the final one can't be told.
std::optional<std::string_view> final_name_of(std::string_view name, bool is_folder) {
  std::string_view unnumbered = name.substr(0, name.find_last_not_of("0123456789") + 1);
  if (unnumbered.size() < name.size()) {
    unnumbered = unnumbered.substr(0, unnumbered.find_last_not_of("-._") + 1);
  }
  for (const std::string_view suffix : kTemporarySuffixes) {
    if (unnumbered.ends_with(suffix) && unnumbered.size() > suffix.size()) {
      return unnumbered.substr(0, unnumbered.size() - suffix.size());
    }
  }
  for (const std::string_view prefix : kTemporaryPrefixes) {
    if (name.starts_with(prefix) && name.size() > prefix.size()) {
      // The rest of a file's name, as in "tmp.pth", is seldom the final one.
      return is_folder ? name.substr(prefix.size()) : name;
    }
  }
  const std::string_view visible = name.substr(name.starts_with('.') ? 1 : 0);
  const bool is_random =
      visible.starts_with("tmp") && visible.size() >= std::string_view("tmp").size() + kMinRandomLength;
  return is_random ? std::optional(name) : std::nullopt;
}

}  // namespace

std::vector<std::string_view> prefixes_above(std::string_view path) {
  std::vector<std::string_view> prefixes{parent_prefix(path)};
  while (!prefixes.back().empty()) {
    prefixes.push_back(parent_prefix(prefixes.back()));
  }
  return prefixes;
}

std::uint64_t pattern_of(std::string_view path, bool is_empty) {
  std::string pattern;
  while (!path.empty()) {
    const std::string_view run = path.substr(0, std::max<std::size_t>(path.find_first_not_of(kHexDigits), 1));
    const bool is_number =
        run.size() >= kMinHashLength || run.find_first_of("0123456789") != std::string_view::npos;
    pattern += is_number ? std::string_view("\0", 1) : run;
    path.remove_prefix(run.size());
  }
  return hash64(pattern, is_empty ? 1 : 0);
}

bool has_name_of_marker(std::string_view path) {
  return name_in(path).starts_with('_') || name_in(path).starts_with('.');
}

bool may_have_name_of_marker(std::string_view path) {
  const std::string name = lower_case(name_in(path));
  return has_name_of_marker(path) ||
         std::ranges::any_of(kMarkerWords, [&](std::string_view word) { return name.contains(word); });
}

std::string_view scope_of_marker(std::string_view path) {
  std::string_view scope = parent_prefix(path);
  for (const std::string_view prefix : prefixes_above(path)) {
    const std::string_view name = name_in(prefix);
    if (name.starts_with('_') || name == ".hoodie/" || name == "metadata/") {
      scope = parent_prefix(prefix);
    }
  }
  return scope;
}

bool is_named_by_content(std::string_view path) {
  const std::string_view name = name_in(path);
  return name.size() >= kMinDigestLength && name.find_first_not_of(kHexDigits) == std::string_view::npos &&
         name.find_first_of("abcdef") != std::string_view::npos;
}

bool has_name_of_log(std::string_view path) {
  const std::string name = lower_case(name_in(path));
  return name.contains(".log.") || has_name_of_event_log(path) ||
         std::ranges::contains(kLogExtensions, std::string_view(name).substr(name.rfind('.') + 1));
}

bool has_name_of_event_log(std::string_view path) {
  return name_in(path).contains(".tfevents.") || path.ends_with(".wandb");
}

std::string_view temporary_part_of(std::string_view path, std::string_view root) {
  for (std::size_t start = root.size(); start < path.size();) {
    const std::size_t end = std::min(path.find('/', start), path.size());
    if (final_name_of(path.substr(start, end - start), end < path.size())) {
      return path.substr(0, end);
    }
    start = end + 1;
  }
  return "";
}

std::string expected_final_path(std::string_view path, std::string_view root) {
  std::string expected(root);
  for (std::size_t start = root.size(); start < path.size();) {
    const std::size_t end = std::min(path.find('/', start), path.size());
    const std::string_view name = path.substr(start, end - start);
    expected.append(final_name_of(name, end < path.size()).value_or(name)).append(path.substr(end, 1));
    start = end + 1;
  }
  return expected;
}

}  // namespace feedline::writing
