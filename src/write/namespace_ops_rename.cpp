// A rename is a put under the new path, which the source carries out as a copy, and then the removal of the
// old path. A folder's files all move at once in the overlay, with one journal record, so a kill can't split
// them.

#include "base/random.h"
#include "write/namespace_ops.h"

namespace feedline::writing {
namespace {

/// A larger folder is refused as if it lay on another file system, after which `mv` copies it.
constexpr std::size_t kMaxEntries = 50'000;

/// The order in which a folder was filled is not recorded, so these files are taken for markers of the rest.
bool looks_like_a_marker(const ListingEntry& entry, WallTime newest) {
  return entry.size == 0 || entry.name.starts_with('_') || entry.name.starts_with('.') ||
         entry.modified == newest;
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
      return move_file(*original, *target, context.cancel);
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

Result<> NamespaceOps::move_file(const ResolvedPath& from, const ResolvedPath& to, const Cancel& cancel) {
  const FilePtr file = tree_.get_or_add_file(from);
  const FilePtr replaced = tree_.get_or_add_file(to);
  const OverlayEntry& target = overlay_.entry_at(to.path);
  if (!file->is_new()) {
    queue_.cancel_puts(target, UploadQueue::CancelReason::replaced);
  }
  const std::uint64_t pattern = pattern_of(to.path, file->content.size(file->committed) == 0);
  const std::vector<NameChange> steps{put_under(file, target, queue_.request_ordering(), pattern),
                                      delete_path(from.path, file, Ordering::unordered, 0)};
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
  WallTime newest;
  for (ResolvedPath& child : subtree.files) {
    child.file = tree_.get_or_add_file(child);
    child.entry->modified = child.file->modified;
    newest = std::max(newest, child.file->modified);
  }
  for (const ResolvedPath& child : subtree.folders) {
    const FilePtr folder = tree_.get_or_add_file(child);
    steps.push_back(add_folder(child.path == from.path ? to : ResolvedPath{.path = moved(child)},
                               folder->mode, folder->modified));
  }

  // Three batches: data, the newest files, and markers. The files' own patterns would send them one by one.
  const std::uint64_t pattern = random_id();
  const auto batch_of = [&](const ResolvedPath& child) {
    return looks_like_a_marker(*child.entry, newest) ? 1U + (looks_like_a_marker(*child.entry, {}) ? 1U : 0U)
                                                     : 0U;
  };
  std::ranges::stable_sort(subtree.files, {}, batch_of);
  for (const ResolvedPath& child : subtree.files) {
    steps.push_back(
        put_under(child.file, overlay_.entry_at(moved(child)), Ordering::barrier, pattern + batch_of(child)));
  }
  for (const ResolvedPath& child : subtree.files | std::views::reverse) {
    steps.push_back(delete_path(child.path, child.file, Ordering::barrier, pattern - 1));
  }
  for (const ResolvedPath& child : subtree.folders | std::views::reverse) {
    steps.push_back(delete_path(child.path, nullptr, Ordering::barrier, pattern - 1));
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

Result<> NamespaceOps::move_inode(const ResolvedPath& from, const ResolvedPath& to) {
  const InodeId inode = overlay_.inode_at(from.path);
  std::optional<Inode> node = inodes_.find(inode);
  if (!node) {
    return {};
  }
  node->entry.name = name_of_path(to.path);
  return inodes_.rebind(inode, to.parent, node->entry);
}

NamespaceOps::NameChange NamespaceOps::put_under(const FilePtr& file, const OverlayEntry& entry,
                                                 Ordering ordering, std::uint64_t pattern) {
  queue_.cancel_puts(overlay_.entry_at(file->path), UploadQueue::CancelReason::moved);
  NameChange step{.before = entry.file};
  overlay_.set_file(entry, file);
  if (!file->is_new()) {
    overlay_.retry_commit(*file);
    step.change = queue_.add_put(file, ordering, pattern);
  }
  return step;
}

}  // namespace feedline::writing
