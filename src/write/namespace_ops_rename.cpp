// A rename is a put under the new path, which the source carries out as a copy, and then the removal of the
// old path. A folder's files all move at once in the overlay, with one journal record, so a kill can't split
// them. A source with real folders is asked to rename the folder first: see uploader_folder_moves.cpp.

#include "base/random.h"
#include "write/namespace_ops.h"

namespace feedline::writing {
namespace {

/// A larger folder is refused as if it lay on another file system, after which `mv` copies it.
constexpr std::size_t kMaxEntries = 50'000;

/// The files of a moved folder go in batches. Data comes first, then the newest file, which may be a marker
/// of any name, and then what looks like a marker.
enum class Stage : std::uint8_t { data, newest, markers };

Stage stage_of(const OverlayFile& file, WallTime newest) {
  const std::uint64_t size = file.content.size();
  if (size == 0 || has_name_of_marker(file.path) ||
      (size <= kMaxMarkerBytes && may_have_name_of_marker(file.path))) {
    return Stage::markers;
  }
  return file.modified == newest ? Stage::newest : Stage::data;
}

struct MovedFile {
  const ResolvedPath* resolved = nullptr;
  Stage stage = Stage::data;
  std::uint64_t batch = 0;
};

/// The last few markers have a batch each, in the order in which they were written.
std::vector<MovedFile> in_upload_order(const std::vector<ResolvedPath>& files) {
  WallTime newest;
  for (const ResolvedPath& child : files) {
    newest = std::max(newest, child.file->modified);
  }
  std::vector<MovedFile> ordered;
  ordered.reserve(files.size());
  for (const ResolvedPath& child : files) {
    ordered.push_back({.resolved = &child, .stage = stage_of(*child.file, newest)});
  }
  std::ranges::stable_sort(ordered, {}, [](const MovedFile& moved) {
    return std::pair(moved.stage, moved.resolved->file->modified);
  });
  for (std::size_t index = 1; index < ordered.size(); ++index) {
    const bool goes_alone =
        ordered[index].stage == Stage::markers && index + FileRun::kTailLength >= ordered.size();
    ordered[index].batch =
        ordered[index - 1].batch + (goes_alone || ordered[index].stage != ordered[index - 1].stage ? 1 : 0);
  }
  return ordered;
}

}  // namespace

Result<> NamespaceOps::rename(const NameInFolder& from, const NameInFolder& to, IfExists if_exists,
                              const RequestContext& context) {
  Listings listings;
  for (const StateLock lock(mutex_);;) {
    const auto old_lookup = FL_TRY(tree_.begin_lookup(from.parent, from.name, context.cancel));
    const auto new_lookup = FL_TRY(tree_.begin_lookup(to.parent, to.name, context.cancel));
    const Result<> reserved = journal_.reserve();
    journal_.wait_until_idle();  // For `move_folder`.
    const std::optional<ResolvedPath> original = tree_.confirm(old_lookup);
    const std::optional<ResolvedPath> target = tree_.confirm(new_lookup);
    if (!original || !target) {
      continue;
    }
    if (!original->entry && context.resent && target->entry) {
      FL_TRY(target->entry->kind == EntryKind::folder ? move_inode(*original, *target) : Result<>());
      return queue_.acknowledge_all(context.cancel);
    }
    if (!original->entry || original->path == target->path) {
      return original->entry ? Result<>() : fail(ErrorKind::not_found, "it is gone");
    }
    const bool is_folder = original->entry->kind == EntryKind::folder;
    if (target->entry &&
        (if_exists == IfExists::fail || is_folder != (target->entry->kind == EntryKind::folder))) {
      return fail(ErrorKind::exists, "{} exists", printable(target->path));
    }
    FL_TRY(check_name(target->path, original->entry->kind));
    FL_TRY(tree_.check_other_path(target->path, original->entry->kind));
    FL_TRY(reserved);
    if (!is_folder) {
      return move_file(*original, *target, if_exists, context.cancel);
    }

    Subtree subtree = FL_TRY(collect_subtree(*original, *target, listings));
    if (subtree.unlisted.empty()) {
      return move_folder(*original, *target, std::move(subtree), context.cancel);
    }
    for (const std::string& prefix : subtree.unlisted) {
      listings[prefix] = FL_TRY(mutex_.unlocked([&] { return walker_.visit(prefix, context.cancel); }));
    }
  }
}

Result<NamespaceOps::Subtree> NamespaceOps::collect_subtree(const ResolvedPath& from, const ResolvedPath& to,
                                                            const Listings& listings) {
  Subtree found{.folders = {from}};
  if (const auto listed = listings.find(to.path + '/'); to.entry && listed == listings.end()) {
    found.unlisted.push_back(to.path + '/');
  } else if (to.entry && !tree_.is_empty(listed->first, listed->second)) {
    return fail(ErrorKind::not_empty, "{} is not empty", printable(to.path));
  }
  const MergedTree::Visitor add = [&](std::uint64_t, ResolvedPath& child) -> Result<bool> {
    FL_TRY(check_name(to.path + child.path.substr(from.path.size()),
                      child.entry->kind == EntryKind::file ? EntryKind::folder : child.entry->kind));
    (child.entry->kind == EntryKind::folder ? found.folders : found.files).push_back(std::move(child));
    if (found.files.size() + found.folders.size() > kMaxEntries) {
      return fail(ErrorKind::must_copy, "a folder of more than {} entries can't be renamed", kMaxEntries);
    }
    return true;
  };
  for (std::size_t index = 0; index < found.folders.size(); ++index) {
    const std::string prefix = found.folders[index].path + '/';
    const auto listed = listings.find(prefix);
    if (listed == listings.end() ||
        FL_TRY(tree_.for_each(prefix, listed->second, 0, add)) == MergedTree::Pass::met_damage) {
      found.unlisted.push_back(prefix);
    }
  }
  return found;
}

Result<> NamespaceOps::move_file(const ResolvedPath& from, const ResolvedPath& to, IfExists if_exists,
                                 const Cancel& cancel) {
  const FilePtr file = tree_.get_or_add_file(from);
  const FilePtr replaced = tree_.get_or_add_file(to);
  const OverlayEntry& target = overlay_.entry_at(to.path);
  if (!file->is_new()) {
    queue_.cancel_puts(target, UploadQueue::CancelReason::replaced);
  }
  const std::uint64_t pattern = pattern_of(to.path, file->content.size(file->committed) == 0);
  const std::vector<NameChange> steps{put_under(file, target,
                                                {.ordering = queue_.request_ordering(),
                                                 .pattern = pattern,
                                                 .replaces_target = if_exists == IfExists::replace}),
                                      delete_path({.path = from.path, .file = file})};
  overlay_.mark_changed(*file);
  add_marker_if_empty(from.parent);
  const InodeId replaced_inode = overlay_.inode_at(to.path);
  FL_TRY(queue_.save(changes_of(steps)));
  inodes_.unlink_name(replaced_inode);
  overlay_.update_inode(*file);
  touch(from.parent);
  touch(to.parent);

  const Result<> outcome = acknowledge(steps, cancel);
  overlay_.drop_if_unused(replaced);
  return outcome ? journal_.save() : outcome;
}

Result<> NamespaceOps::move_folder(const ResolvedPath& from, const ResolvedPath& to, Subtree subtree,
                                   const Cancel& cancel) {
  const auto moved = [&](const ResolvedPath& child) { return to.path + child.path.substr(from.path.size()); };
  std::vector<NameChange> steps;
  steps.reserve(2 * (subtree.files.size() + subtree.folders.size()));
  for (ResolvedPath& child : subtree.files) {
    child.file = tree_.get_or_add_file(child);
  }
  // The files' own patterns would send them one by one.
  const std::uint64_t pattern = random_id();
  const bool is_one_step = source_.may_have_real_folders() && !to.entry && is_all_in_source(subtree);
  const auto move = is_one_step ? std::make_shared<FolderMove>(from.path) : nullptr;
  for (const ResolvedPath& child : subtree.folders) {
    const bool is_top = child.path == from.path;
    Change put{.is_part_of_move = true};
    if (move) {
      // Nothing may make the new folder before the source's own rename.
      put.ordering = Ordering::barrier;
      put.pattern = pattern - (is_top ? 3 : 4);
      put.folder_move = is_top ? move : nullptr;
    }
    steps.push_back(add_folder(is_top ? to : ResolvedPath{.path = moved(child)},
                               listing_entry_of(*tree_.get_or_add_file(child)), std::move(put)));
  }

  const std::vector<MovedFile> files = in_upload_order(subtree.files);
  for (const auto& [child, stage, batch] : files) {
    steps.push_back(
        put_under(child->file, overlay_.entry_at(moved(*child)),
                  {.ordering = Ordering::barrier, .pattern = pattern + batch, .is_part_of_move = true}));
    if (move) {
      move->puts.push_back(steps.back().change);
    }
  }
  // The old markers go before the old data.
  const auto remove = [&](const std::string& path, const FilePtr& file, Stage stage) FL_REQUIRES(kStateLock) {
    steps.push_back(delete_path({.path = path,
                                 .file = file,
                                 .ordering = Ordering::barrier,
                                 .pattern = pattern - (stage == Stage::data ? 1 : 2),
                                 .is_part_of_move = true}));
  };
  for (const auto& [child, stage, batch] : files | std::views::reverse) {
    remove(child->path, child->file, stage);
  }
  for (const ResolvedPath& child : subtree.folders | std::views::reverse) {
    remove(child.path, nullptr, Stage::data);
  }
  add_marker_if_empty(from.parent);
  // Until the folder's inode has moved too, a request for something beneath it would use the old path.
  FL_TRY(journal_.save_without_unlocking());
  FL_TRY(move_inode(from, to));
  touch(from.parent);
  touch(to.parent);

  const Result<> outcome = acknowledge(steps, cancel);
  if (!outcome && outcome.error().kind != ErrorKind::cancelled) {
    FL_TRY(move_inode(to, from));
    for (const ResolvedPath& child : subtree.files) {
      overlay_.update_inode(*child.file);
    }
  }
  for (const NameChange& step : steps) {
    overlay_.drop_if_unused(step.before);
  }
  return outcome ? journal_.save() : outcome;
}

bool NamespaceOps::is_all_in_source(const Subtree& subtree) const {
  const auto is_of_file = [](const Change* change) {
    return change->is_removal() || (change->is_put() && change->file->kind != EntryKind::folder);
  };
  for (const ResolvedPath& child : subtree.folders) {
    const OverlayFolder* folder = overlay_.find_folder(child.path + '/');
    if (folder != nullptr && std::ranges::any_of(folder->entries, [&](const auto& entry) {
          return std::ranges::any_of(entry.second.changes, is_of_file);
        })) {
      return false;
    }
  }
  // A file that is still being moved into the cache is in the source already.
  return std::ranges::all_of(subtree.files, [](const ResolvedPath& child) {
    const OverlayFile& file = *child.file;
    return file.changes.empty() && file.links.empty() && file.content.layers.empty() &&
           file.handles.empty() && file.commit_state == CommitState::accepted;
  });
}

Result<> NamespaceOps::move_inode(const ResolvedPath& from, const ResolvedPath& to) {
  const InodeId inode = overlay_.inode_at(from.path);
  std::optional<Inode> node = inodes_.find(inode);
  if (!node) {
    return {};
  }
  node->entry.name = name_of_path(to.path);
  node->entry.changed = WallClock::now();
  return inodes_.rebind(inode, to.parent, node->entry);
}

NamespaceOps::NameChange NamespaceOps::put_under(const FilePtr& file, const OverlayEntry& entry, Change put) {
  // Parts that were sent under the path that the file has now, or is expected to get, are still good.
  const auto if_useful = [&](UploadHandle upload) {
    return upload && (upload->to.key == entry.path || upload->to.key == parts_.upload_key_for(entry.path))
               ? std::move(upload)
               : nullptr;
  };
  put.upload = if_useful(queue_.cancel_puts(overlay_.entry_at(file->path), UploadQueue::CancelReason::moved));
  put.is_renamed = true;
  UploadHandle being_written = if_useful(std::move(file->upload));
  NameChange step{.before = entry.file};
  overlay_.set_file(entry, file);
  file->upload = std::move(being_written);
  if (!file->is_new()) {
    overlay_.retry_commit(*file);
    step.change = queue_.add_put(file, std::move(put));
  }
  return step;
}

}  // namespace feedline::writing
