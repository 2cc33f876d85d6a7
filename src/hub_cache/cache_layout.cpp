#include "hub_cache/cache_layout.h"

#include <algorithm>
#include <ranges>

#include "sources/address/source_address.h"
#include "sources/huggingface/hub_responses.h"

namespace feedline::hub_cache {
namespace {

using Kind = CachePath::Kind;

/// The Hub's limit for an owner and for a name.
constexpr std::size_t kMaxPartBytes = 96;

constexpr std::string_view kTreeSuffix = ".json";

/// Empty unless the name is TYPE--[OWNER--]NAME.
std::string repository_named(std::string_view folder) {
  const auto parts =
      folder | std::views::split(std::string_view("--")) | std::ranges::to<std::vector<std::string>>();
  const auto is_valid = [](const std::string& part) {
    return !part.empty() && part.size() <= kMaxPartBytes && part == trim(part) && !part.contains('@');
  };
  if (parts.size() < 2 || parts.size() > 3 || !std::ranges::all_of(parts, is_valid) ||
      parts[0] == "buckets" || (parts[0] != "models" && !is_hub_type(parts[0]))) {
    return "";
  }
  return parse_address(std::ranges::fold_left(parts, std::string("hf:/"),
                                              [](const std::string& text, const std::string& part) {
                                                return text + '/' + part;
                                              }))
      .value_or({})
      .bucket;
}

/// Clients also look for a commit among the refs, and write a ref by way of a temporary file.
bool may_be_ref(std::string_view name) {
  return !hub::is_commit_id(name) && !name.starts_with('.') && !name.contains("/.") &&
         !name.ends_with(".tmp") && !name.ends_with(".lock");
}

}  // namespace

CachePath parse_cache_path(std::string_view path) {
  const auto take_part = [&] {
    const std::string_view part = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(part.size() + 1, path.size()));
    return std::string(part);
  };
  const std::string repository = repository_named(take_part());
  if (repository.empty() || path.empty()) {
    return {.kind = repository.empty() ? Kind::other : Kind::repository, .repository = repository};
  }
  const std::string folder = take_part();
  if (path.empty()) {
    return {.kind = std::ranges::contains(kRepositoryFolders, folder) ? Kind::folder : Kind::other,
            .repository = repository,
            .rest = folder};
  }
  if (folder == kRefsFolder) {
    return {.kind = may_be_ref(path) ? Kind::ref : Kind::other,
            .repository = repository,
            .rest = std::string(path)};
  }
  if (folder == kTreesFolder && path.ends_with(kTreeSuffix)) {
    const std::string commit(path.substr(0, path.size() - kTreeSuffix.size()));
    return {.kind = hub::is_commit_id(commit) ? Kind::tree : Kind::other,
            .repository = repository,
            .commit = commit};
  }
  const std::string commit = take_part();
  if (!hub::is_commit_id(commit) || (folder != kSnapshotsFolder && folder != kAbsentFolder)) {
    return {};
  }
  return {.kind = folder == kSnapshotsFolder ? Kind::snapshot : Kind::absence,
          .repository = repository,
          .commit = commit,
          .rest = std::string(path)};
}

}  // namespace feedline::hub_cache
