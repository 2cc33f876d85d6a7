#include "write/upload/change_dependencies.h"

namespace feedline::writing {
namespace {

/// A larger file is data, unless its name says otherwise. The index of a large model has a few megabytes.
constexpr std::uint64_t kMaxMarkerBytes = 16 * kMiB;

bool has_name_of_marker(std::string_view path) {
  const std::string_view name = path.substr(parent_prefix(path).size());
  return name.starts_with('_') || name.starts_with('.');
}

/// "a/b/c" gives "a/b/", "a/" and "".
std::vector<std::string_view> prefixes_above(std::string_view path) {
  std::vector<std::string_view> prefixes{parent_prefix(path)};
  while (!prefixes.back().empty()) {
    prefixes.push_back(parent_prefix(prefixes.back()));
  }
  return prefixes;
}

/// The folder whose files a marker may stand for. Table formats and Spark store their markers in a folder
/// beside the data, such as `_delta_log`, `.hoodie` or Iceberg's `metadata`.
std::string_view scope_of_marker(std::string_view path) {
  std::string_view scope = parent_prefix(path);
  for (const std::string_view prefix : prefixes_above(path)) {
    const std::string_view name = prefix.substr(parent_prefix(prefix).size());
    if (name.starts_with('_') || name == ".hoodie/" || name == "metadata/") {
      scope = parent_prefix(prefix);
    }
  }
  return scope;
}

}  // namespace

void ChangeDependencies::add(const Change& change) {
  const Blocker blocker{.serial = change.is_refused ? change.serial : change.blocked_by,
                        .batch = change.batch};
  const bool stores_a_file = change.is_put() && change.file->kind != EntryKind::folder;
  by_path_.emplace(change.path, blocker);
  if (change.file) {
    by_file_.emplace(change.file.get(), blocker.serial);
  }
  for (const std::string_view prefix : prefixes_above(change.path)) {
    changes_beneath_.emplace(prefix, blocker);
    if (stores_a_file && change.ordering == Ordering::barrier) {
      files_beneath_.emplace(prefix, blocker);
    }
  }
  if (change.ordering == Ordering::barrier && change.is_put() && !stores_a_file) {
    replaced_paths_.emplace(change.path + '/', blocker);
  }
  if (change.ordering == Ordering::barrier && change.action == ChangeAction::remove &&
      has_name_of_marker(change.path)) {
    deleted_markers_.emplace(parent_prefix(change.path), blocker);
  }
}

std::uint64_t ChangeDependencies::blocker_of(const Change& change, bool overwrites) const {
  if (by_path_.empty()) {
    return 0;
  }
  const auto of_file = by_file_.find(change.file.get());
  std::uint64_t found = of_file == by_file_.end() ? 0 : of_file->second;
  const auto look_in = [&](const Blockers& blockers, std::string_view key, std::uint64_t before_batch) {
    const auto entry = blockers.find(key);
    if (found == 0 && entry != blockers.end() && entry->second.batch < before_batch) {
      found = entry->second.serial;
    }
  };
  look_in(by_path_, change.path, UINT64_MAX);
  if (change.action == ChangeAction::remove_folder) {
    look_in(changes_beneath_, change.path + '/', UINT64_MAX);
  }
  if (change.ordering == Ordering::unordered) {
    return found;
  }

  if (!change.is_put() || change.file->kind == EntryKind::link) {
    look_in(files_beneath_, "", change.batch);
  } else if (change.file->kind == EntryKind::file &&
             (has_name_of_marker(change.path) ||
              change.file->content.size(change.generation) <= kMaxMarkerBytes)) {
    look_in(files_beneath_, scope_of_marker(change.path), change.batch);
  }
  for (const std::string_view prefix : prefixes_above(change.path)) {
    look_in(replaced_paths_, prefix, change.batch);
    if (overwrites) {
      look_in(deleted_markers_, prefix, change.batch);
    }
  }
  return found;
}

}  // namespace feedline::writing
