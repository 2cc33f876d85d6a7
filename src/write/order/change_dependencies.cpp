#include "write/order/change_dependencies.h"

#include "write/order/file_names.h"

namespace feedline::writing {

void ChangeDependencies::add(const Change& change) {
  const Blocker blocker{.serial = change.is_refused ? change.serial : change.blocked_by,
                        .batch = change.batch};
  const bool stores_a_file = change.is_put() && change.file->kind != EntryKind::folder;
  by_path_.emplace(change.path, blocker);
  if (change.file) {
    by_file_.emplace(change.file.get(), blocker.serial);
  }
  if (change.original) {
    by_file_.emplace(change.original.get(), blocker.serial);
    by_path_.emplace(change.file->content.base.key, blocker);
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
  const auto of_file = by_file_.find((change.original ? change.original : change.file).get());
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
             (has_name_of_marker(change.path) || change.bytes() <= kMaxMarkerBytes)) {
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
