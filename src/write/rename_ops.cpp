#include "write/rename_ops.h"

#include <ranges>

#include "base/random.h"

namespace feedline::writing {
namespace {

/// A larger folder is refused as if it lay on another file system, after which `mv` copies it.
constexpr std::size_t kMaxEntries = 50'000;

/// The order in which a folder was filled is not kept, so these are taken to announce the rest.
bool looks_like_a_marker(const ListingEntry& entry, WallTime newest) {
  return entry.size == 0 || entry.name.starts_with('_') || entry.name.starts_with('.') ||
         entry.modified == newest;
}

}  // namespace

Result<> RenameOps::rename(const NameInFolder& from, const NameInFolder& to, IfExists if_taken,
                           const RequestContext& context) {
  Listings listings;
  for (;;) {
    const MergedTree::Sighting seen_from = FL_TRY(tree_.sight(from.parent, from.name, context.cancel));
    const MergedTree::Sighting seen_to = FL_TRY(tree_.sight(to.parent, to.name, context.cancel));
    Lock lock(ledger_.mutex);
    const std::optional<ResolvedPath> source = tree_.confirm(seen_from);
    const std::optional<ResolvedPath> target = tree_.confirm(seen_to);
    if (!source || !target) {
      continue;
    }
    if (!source->entry && context.resent && target->entry) {
      FL_TRY(target->entry->kind == EntryKind::folder ? move_node(*source, *target) : Result<>());
      return edits_.await_earlier(lock, context.cancel);
    }
    if (!source->entry || source->path == target->path) {
      return source->entry ? Result<>() : fail(ErrorKind::not_found, "it is gone");
    }
    const bool is_folder = source->entry->kind == EntryKind::folder;
    if (target->entry &&
        (if_taken == IfExists::fail || is_folder != (target->entry->kind == EntryKind::folder))) {
      return fail(ErrorKind::exists, "{} exists", printable(target->path));
    }
    FL_TRY(edits_.check_name(target->path, source->entry->kind));
    FL_TRY(tree_.check_other_path(target->path, source->entry->kind));
    FL_TRY(ledger_.journal.reserve());
    if (!is_folder) {
      return move_file(lock, *source, *target, context.cancel);
    }

    Survey found = FL_TRY(survey(*source, *target, listings));
    if (found.unlisted.empty()) {
      return move_folder(lock, *source, *target, std::move(found), context.cancel);
    }
    lock.unlock();
    for (const std::string& prefix : found.unlisted) {
      listings[prefix] = FL_TRY(ledger_.view.walker().visit(prefix, context.cancel));
    }
  }
}

Result<RenameOps::Survey> RenameOps::survey(const ResolvedPath& from, const ResolvedPath& to,
                                            const Listings& listings) {
  Survey found{.folders = {from}};
  if (const auto listed = listings.find(to.path + '/'); to.entry && listed == listings.end()) {
    found.unlisted.push_back(to.path + '/');
  } else if (to.entry && !tree_.is_empty(listed->first, listed->second)) {
    return fail(ErrorKind::not_empty, "{} is not empty", printable(to.path));
  }
  const MergedTree::Visitor add = [&](std::uint64_t, ResolvedPath& spot) -> Result<bool> {
    FL_TRY(edits_.check_name(to.path + spot.path.substr(from.path.size()),
                             spot.entry->kind == EntryKind::file ? EntryKind::folder : spot.entry->kind));
    (spot.entry->kind == EntryKind::folder ? found.folders : found.files).push_back(std::move(spot));
    if (found.files.size() + found.folders.size() > kMaxEntries) {
      return fail(ErrorKind::must_copy, "a folder of more than {} entries can't be renamed", kMaxEntries);
    }
    return true;
  };
  for (std::size_t index = 0; index < found.folders.size(); ++index) {
    const std::string prefix = found.folders[index].path + '/';
    if (const auto listed = listings.find(prefix); listed == listings.end()) {
      found.unlisted.push_back(prefix);
    } else {
      FL_TRY(tree_.for_each(prefix, listed->second, 0, add));
    }
  }
  return found;
}

Result<> RenameOps::move_file(Lock& lock, const ResolvedPath& from, const ResolvedPath& to,
                              const Cancel& cancel) {
  const std::shared_ptr<OverlayFile> file = tree_.file_at(from);
  const std::shared_ptr<OverlayFile> replaced = tree_.file_at(to);
  OverlayEntry& target = ledger_.claim(to.path, std::nullopt);
  if (!file->is_new) {
    order_.call_off(target, UploadQueue::Reason::replaced);
  }
  const std::vector<NameChange> steps{put_under(file, target, order_.acknowledged_rank(), std::nullopt),
                                      edits_.vacate(ledger_.entry_at(from.path), file, Ordering::free, 0)};
  edits_.keep_folder(from.parent);
  FL_TRY(ledger_.save());
  ledger_.nodes.unlink_name(ledger_.node_at(to.path));
  ledger_.align(*file);
  edits_.touch(from.parent);
  edits_.touch(to.parent);

  const Result<> outcome = edits_.acknowledge(lock, steps, cancel);
  ledger_.collect(replaced);
  return outcome.and_then([&] { return ledger_.save(); });
}

Result<> RenameOps::move_folder(Lock& lock, const ResolvedPath& from, const ResolvedPath& to, Survey survey,
                                const Cancel& cancel) {
  const auto moved = [&](const ResolvedPath& spot) { return to.path + spot.path.substr(from.path.size()); };
  std::vector<NameChange> steps;
  std::vector<std::shared_ptr<OverlayFile>> files;
  for (ResolvedPath& spot : survey.files) {
    files.push_back(spot.file = tree_.file_at(spot));
    spot.entry->modified = spot.file->modified;
  }
  for (ResolvedPath& spot : survey.folders) {
    spot.file = tree_.file_at(spot);
    const bool is_top = spot.path == from.path;
    steps.push_back(edits_.add_folder(is_top ? to : ResolvedPath{.path = moved(spot)}, spot.file->mode,
                                      spot.file->modified));
  }

  WallTime newest;
  for (const ResolvedPath& spot : survey.files) {
    newest = std::max(newest, spot.entry->modified);
  }
  // Waves of their own, since the files' own shapes would send them one by one.
  const std::uint64_t shape = random_id();
  const auto wave_of = [&](const ResolvedPath& spot) {
    return looks_like_a_marker(*spot.entry, newest) ? 1U + (looks_like_a_marker(*spot.entry, {}) ? 1U : 0U)
                                                    : 0U;
  };
  std::ranges::stable_sort(survey.files, {}, wave_of);
  for (const ResolvedPath& spot : survey.files) {
    steps.push_back(put_under(spot.file, ledger_.claim(moved(spot), std::nullopt), Ordering::leads,
                              shape + wave_of(spot)));
  }
  for (const ResolvedPath& spot : survey.files | std::views::reverse) {
    steps.push_back(edits_.vacate(ledger_.entry_at(spot.path), spot.file, Ordering::leads, shape - 1));
  }
  for (const ResolvedPath& spot : survey.folders | std::views::reverse) {
    steps.push_back(edits_.vacate(ledger_.entry_at(spot.path), nullptr, Ordering::leads, shape - 1));
  }
  edits_.keep_folder(from.parent);
  FL_TRY(ledger_.save());
  FL_TRY(move_node(from, to));
  edits_.touch(from.parent);
  edits_.touch(to.parent);

  const Result<> outcome = edits_.acknowledge(lock, steps, cancel);
  if (!outcome && outcome.error().kind != ErrorKind::cancelled) {
    FL_TRY(move_node(to, from));
    std::ranges::for_each(files, [&](const auto& file) { ledger_.align(*file); });
  }
  std::ranges::for_each(steps, [&](const NameChange& step) { ledger_.collect(step.before); });
  return outcome.and_then([&] { return ledger_.save(); });
}

Result<> RenameOps::move_node(const ResolvedPath& from, const ResolvedPath& to) {
  const InodeId id = ledger_.node_at(from.path);
  std::optional<Inode> node = ledger_.nodes.find(id);
  if (!node) {
    return {};
  }
  node->entry.name = WorkspaceState::listing_key_of(to.path).second;
  return ledger_.nodes.rebind(id, to.parent, node->entry);
}

NameChange RenameOps::put_under(const std::shared_ptr<OverlayFile>& file, OverlayEntry& name, Ordering rank,
                                std::optional<std::uint64_t> shape) {
  order_.call_off(ledger_.entry_at(file->path), UploadQueue::Reason::moved);
  NameChange step{.before = name.file};
  ledger_.place(name, file);
  if (!file->is_new) {
    file->stranded = false;
    step.change =
        order_.add({.action = ChangeAction::put,
                    .path = name.path,
                    .file = file,
                    .generation = file->committed,
                    .rank = rank,
                    .shape = shape.value_or(shape_of(name.path, file->content.size(file->committed) == 0))});
  }
  return step;
}

}  // namespace feedline::writing
