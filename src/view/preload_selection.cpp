#include "view/preload_selection.h"

#include <unordered_set>

namespace feedline {
namespace {

Result<> give_up(Error error) {
  return std::unexpected(std::move(error));
}

Result<std::optional<ListingEntry>> look_up_key(View& view, const std::string& key, const Cancel& cancel) {
  const std::string folder(parent_prefix(key));
  return FL_TRY(view.catalog().look_up(folder, key.substr(folder.size()), cancel)).entry;
}

Result<> visit_path(View& view, const std::string& path, const TreeWalker::Visitor& visit,
                    const Cancel& cancel) {
  const std::string key = view.root() + path;
  if (!path.empty()) {
    const std::optional<ListingEntry> entry =
        FL_TRY(look_up_key(view, key, cancel).transform_error(with_context(printable(path))));
    if (!entry) {
      return fail(ErrorKind::not_found, "{} is in the list, but not in the source", printable(path));
    }
    if (entry->kind != EntryKind::folder) {
      return visit(std::string(parent_prefix(key)), *entry);
    }
  }
  return view.walker().walk(path.empty() ? key : key + '/', visit, give_up, cancel);
}

Result<> for_each_recorded(View& view, const PreloadSelection& selection, const ObjectVisitor& visit,
                           const Cancel& cancel) {
  for (const std::string& key : selection.recorded) {
    const std::optional<ListingEntry> entry = FL_TRY(look_up_key(view, key, cancel));
    if (entry && entry->kind != EntryKind::folder) {
      FL_TRY(visit(object_for(view.origin(), parent_prefix(key), *entry)));
    }
  }
  return {};
}

Result<> for_each_unrecorded(View& view, const PreloadSelection& selection, const ObjectVisitor& visit,
                             const Cancel& cancel) {
  const std::unordered_set<std::string_view> recorded(selection.recorded.begin(), selection.recorded.end());
  const TreeWalker::Visitor visit_entry = [&](const std::string& prefix, const ListingEntry& entry) {
    const Object object = object_for(view.origin(), prefix, entry);
    return entry.kind == EntryKind::folder || recorded.contains(object.key) ? Result<>() : visit(object);
  };
  for (const std::string& path : selection.paths) {
    FL_TRY(visit_path(view, path, visit_entry, cancel));
  }
  for (const std::string& prefix : selection.folders) {
    const auto take = [&](const ListingEntry& entry, std::uint64_t) {
      return visit_entry(prefix, entry).transform([] { return true; });
    };
    FL_TRY(view.catalog().for_each(prefix, FL_TRY(view.catalog().list(prefix, cancel)), 0, take, cancel));
  }
  return selection.trees.empty() ? Result<>()
                                 : view.walker().walk_all(selection.trees, visit_entry, give_up, cancel);
}

}  // namespace

PreloadSelection select_for_preload(View& view, const std::optional<std::vector<std::string>>& paths,
                                    bool only_recorded, const Cancel& cancel) {
  if (paths) {
    return {.paths = *paths};
  }
  return {.trees = only_recorded ? std::vector<std::string>() : std::vector{view.root()},
          .recorded = replay::files_read_in(
              view.cache().recordings().load_shared(view.start_context(view.root()).key, cancel))};
}

Result<> for_each_selected(View& view, const PreloadSelection& selection, const ObjectVisitor& visit,
                           const Cancel& cancel) {
  FL_TRY(for_each_recorded(view, selection, visit, cancel));
  return for_each_unrecorded(view, selection, visit, cancel);
}

/// The recorded files come last here, since the listings then answer their lookups.
Result<> ProgressCounter::scan(View& view, const PreloadSelection& selection, const ObjectVisitor& visit,
                               const Cancel& cancel) {
  const ObjectVisitor count = [&](const Object& object) {
    ++files_;
    bytes_ += object.size;
    disk_bytes_ += object.size > 0 ? DiskSpace::cost_of(object.size) : 0;
    return visit ? visit(object) : Result<>();
  };
  FL_TRY(for_each_unrecorded(view, selection, count, cancel));
  FL_TRY(for_each_recorded(view, selection, count, cancel));
  scanned_ = true;
  return {};
}

PreloadProgress ProgressCounter::progress() const {
  const bool scanned = scanned_;
  return {.files = files_,
          .bytes = bytes_,
          .disk_bytes = disk_bytes_,
          .done_bytes = done_bytes_,
          .scanned = scanned};
}

}  // namespace feedline
