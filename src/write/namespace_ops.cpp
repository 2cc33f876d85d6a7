#include "write/namespace_ops.h"

#include "metadata/folder_attributes.h"

namespace feedline::writing {
namespace {

/// Each takes about a kilobyte of memory. Past this, a writer waits for the source.
constexpr std::size_t kMaxChanges = 100'000;

/// Deletions that follow each other are one wave.
constexpr std::uint64_t kShapeOfRemoval = 0;

}  // namespace

Result<LookupResult> NamespaceOps::create(InodeId parent, const std::string& name, std::uint16_t permissions,
                                          const RequestContext& context) {
  Lock lock(ledger_.mutex, std::defer_lock);
  const ResolvedPath spot = FL_TRY(locate_new(lock, parent, name, EntryKind::file, context));
  if (spot.entry && !(spot.file && std::ranges::contains(spot.file->handles, context.request_id))) {
    return fail(ErrorKind::exists, "it exists");
  }
  const std::shared_ptr<OverlayFile> file =
      spot.file ? spot.file : ledger_.add_file(EntryKind::file, permissions | kModeGiven);
  if (!spot.file) {
    file->is_new = true;
    drafts_.add_handle(*file, context);
    drafts_.draft_of(*file);
    ledger_.place(ledger_.claim(spot.path, std::nullopt), file);
  }
  Result<LookupResult> shown = show_new(spot, file);
  if (shown) {
    ledger_.nodes.count_open(shown->id, 1);
  } else if (file->is_new) {
    file->handles.clear();  // The kernel gets no handle, so it will release none.
    ledger_.discard_draft(file);
  }
  return shown;
}

Result<LookupResult> NamespaceOps::make_folder(InodeId parent, const std::string& name,
                                               std::uint16_t permissions, const RequestContext& context) {
  Lock lock(ledger_.mutex, std::defer_lock);
  const ResolvedPath spot = FL_TRY(locate_new(lock, parent, name, EntryKind::folder, context));
  if (spot.entry) {
    return show_repeated(lock, spot, EntryKind::folder, context);
  }
  ledger_.nodes.unlink_name(ledger_.nodes.child(parent, name));
  return acknowledge_new(lock, spot, add_folder(spot, permissions | kModeGiven, WallClock::now()),
                         context.cancel);
}

Result<LookupResult> NamespaceOps::make_link(InodeId parent, const std::string& name,
                                             const std::string& target, const RequestContext& context) {
  Lock lock(ledger_.mutex, std::defer_lock);
  const ResolvedPath spot = FL_TRY(locate_new(lock, parent, name, EntryKind::link, context));
  if (spot.entry) {
    return show_repeated(lock, spot, EntryKind::link, context);
  }
  const std::shared_ptr<OverlayFile> file = ledger_.add_file(EntryKind::link, 0);
  ledger_.rows.record(*file);
  if (const Result<> saved = ledger_.save_write(*file, drafts_.draft_of(*file), 0, target); !saved) {
    ledger_.orphans.insert(file);
    return std::unexpected(saved.error());
  }
  ledger_.place(ledger_.claim(spot.path, std::nullopt), file);
  return acknowledge_new(lock, spot, {.change = drafts_.commit(file, order_.acknowledged_rank())},
                         context.cancel);
}

Result<> NamespaceOps::remove(InodeId parent, const std::string& name, const RequestContext& context) {
  Lock lock(ledger_.mutex, std::defer_lock);
  const ResolvedPath spot = FL_TRY(tree_.locate(lock, parent, name, context.cancel));
  if (spot.entry && spot.entry->kind == EntryKind::folder) {
    return fail(ErrorKind::stale, "it has become a folder");
  }
  return finish_removal(lock, spot, context);
}

Result<> NamespaceOps::remove_folder(InodeId parent, const std::string& name, const RequestContext& context) {
  for (Lock lock(ledger_.mutex, std::defer_lock);; lock.unlock()) {
    const std::string prefix = FL_TRY(tree_.prefix_of(parent)) + name + '/';
    const TimedListing listed = FL_TRY(ledger_.view.catalog().list(prefix, context.cancel));
    const ResolvedPath spot = FL_TRY(tree_.locate(lock, parent, name, context.cancel));
    if (spot.path + '/' != prefix) {
      continue;
    }
    if (spot.entry && spot.entry->kind != EntryKind::folder) {
      return fail(ErrorKind::stale, "it is no folder any more");
    }
    return tree_.is_empty(prefix, listed) ? finish_removal(lock, spot, context)
                                          : fail(ErrorKind::not_empty, "it is not empty");
  }
}

Result<> NamespaceOps::finish_removal(Lock& lock, const ResolvedPath& spot, const RequestContext& context) {
  const InodeId inode = ledger_.node_at(spot.path);
  if (!spot.entry) {
    ledger_.nodes.unlink_name(inode);
    return context.resent ? await_earlier(lock, context.cancel) : fail(ErrorKind::not_found, "it is gone");
  }
  const std::shared_ptr<OverlayFile> file = tree_.file_at(spot);
  const NameChange step =
      vacate(ledger_.entry_at(spot.path), nullptr, order_.acknowledged_rank(), kShapeOfRemoval);
  keep_folder(spot.parent);
  FL_TRY(ledger_.save());
  ledger_.nodes.unlink_name(inode);
  touch(spot.parent);
  const Result<> outcome = acknowledge(lock, {step}, context.cancel);
  ledger_.collect(file);
  return outcome.and_then([&] { return ledger_.save(); });
}

Result<> NamespaceOps::set_attributes(InodeId inode, const NewAttributes& attributes) {
  const Lock lock(ledger_.mutex);
  std::shared_ptr<OverlayFile> file = ledger_.file_of(inode);
  const Inode node = ledger_.nodes.find(inode).value_or(Inode{.is_linked = false});
  const ListingEntry old = file ? Overlay::entry_of(*file) : node.entry;
  std::uint16_t mode = old.mode;
  if (attributes.permissions) {
    mode = (mode & kTimeGiven) | kModeGiven | *attributes.permissions;
  }
  if (attributes.modified) {
    // What is about to be sent gets the present time anyway.
    const bool goes_without_saying = attributes.is_now && file && file->is_dirty();
    mode = (mode & ~kTimeGiven) | (goes_without_saying ? 0 : kTimeGiven);
  }
  const WallTime modified = attributes.modified.value_or(old.modified);
  const bool has_to_be_sent =
      ledger_.view.source().writer().stores_attributes()
          ? mode != old.mode || modified != old.modified
          : (needs_stored_attributes(old.kind, mode) || needs_stored_attributes(old.kind, old.mode)) &&
                (mode != old.mode || modified != old.modified);
  if (has_to_be_sent && inode != ledger_.options.root && (file || node.is_linked)) {
    file = FL_TRY(drafts_.take_up(inode));
  }
  if (file) {
    file->mode = mode;
    file->modified = modified;
    ledger_.rows.record(*file);
    // A put that hasn't begun takes them along. A folder's time has to follow the changes in it.
    const Change* last = file->changes.empty() ? nullptr : file->changes.back();
    const bool goes_along = file->is_dirty() || (last != nullptr && last->action == ChangeAction::put &&
                                                 !last->running && file->kind != EntryKind::folder);
    if (has_to_be_sent && !goes_along && !file->path.empty() && !file->stranded) {
      order_.add({.action = ChangeAction::put,
                  .path = file->path,
                  .file = file,
                  .generation = file->committed,
                  .rank = file->kind == EntryKind::folder ? Ordering::follows : Ordering::free});
    }
  }
  FL_TRY(ledger_.save());
  ledger_.nodes.set_attributes(inode, mode, modified);
  return {};
}

Result<> NamespaceOps::check_name(const std::string& path, EntryKind kind) const {
  const std::string name = WorkspaceState::listing_key_of(path).second;
  if (name.starts_with(kInternalPrefix) || (name.ends_with(kLinkSuffix) && kind == EntryKind::file)) {
    return fail(ErrorKind::usage, "names that start with {} or end with {} are reserved", kInternalPrefix,
                kLinkSuffix);
  }
  return is_valid_name(name) ? ledger_.view.source().writer().check_key(key_for(path, kind))
                             : fail(ErrorKind::too_large, "the name is too long");
}

NameChange NamespaceOps::add_folder(const ResolvedPath& spot, std::uint16_t mode, WallTime modified) {
  const std::string prefix = spot.path + '/';
  if (!spot.entry && ledger_.find_entry(spot.path) == nullptr && ledger_.find_folder(prefix) == nullptr) {
    ledger_.view.catalog().assume_empty(prefix);
  }
  OverlayEntry& name = ledger_.claim(spot.path, spot.entry);
  // What is put beneath it doesn't wait for its marker, unless something else has to make way for that.
  const Ordering rank = name.lane.empty() && !name.stored.exists ? Ordering::free : Ordering::leads;
  NameChange step{.before = name.file};
  const std::shared_ptr<OverlayFile> file = ledger_.add_file(EntryKind::folder, mode);
  file->modified = modified;
  ledger_.place(name, file);
  step.change = order_.put(file, rank);
  return step;
}

NameChange NamespaceOps::vacate(OverlayEntry& name, const std::shared_ptr<OverlayFile>& moved, Ordering rank,
                                std::uint64_t shape) {
  NameChange step{.before = name.file};
  const bool is_folder = name.file->kind == EntryKind::folder;
  if (!moved) {
    name.file->upload.reset();
    order_.call_off(name, UploadQueue::Reason::deleted);
  }
  ledger_.place(name, nullptr);
  if (OverlayEntry* hidden =
          is_folder ? ledger_.find_entry(join_path(name.path, kAttributesName)) : nullptr) {
    for (Change* change : hidden->lane) {
      change->due = change->failure ? change->due : Instant();
    }
    ledger_.work.notify_one();
  }
  const OverlayFolder* beneath = is_folder ? ledger_.find_folder(name.path + '/') : nullptr;
  if (name.stored.exists || !name.lane.empty() || (beneath != nullptr && !beneath->serials.empty())) {
    step.change = order_.add({.action = is_folder ? ChangeAction::remove_folder : ChangeAction::remove,
                              .path = name.path,
                              .file = moved,
                              .rank = rank,
                              .shape = shape});
  } else {
    ledger_.settle(name, {});
  }
  return step;
}

void NamespaceOps::touch(InodeId folder) {
  if (const std::optional<Inode> node = ledger_.nodes.find(folder)) {
    ledger_.nodes.set_attributes(folder, node->entry.mode, WallClock::now());
  }
}

void NamespaceOps::keep_folder(InodeId folder) {
  const std::optional<Inode> node = ledger_.nodes.find(folder);
  if (!node || folder == ledger_.options.root || !node->is_linked ||
      ledger_.view.source().writer().stores_attributes()) {
    return;
  }
  const std::string path = ledger_.path_of(*node);
  const TimedListing listed = ledger_.view.catalog().last_listing(path + '/');
  if (ledger_.find_entry(path) == nullptr && listed.listing && tree_.is_empty(path + '/', listed)) {
    order_.put(ledger_.take_up(path, node->entry, folder), Ordering::free);
  }
}

Result<> NamespaceOps::acknowledge(Lock& lock, const std::vector<NameChange>& steps, const Cancel& cancel) {
  Changes changes;
  for (const NameChange& step : steps) {
    if (step.change) {
      changes.push_back(step.change);
    }
  }
  const Result<> outcome = drafts_.acknowledge(lock, changes, cancel);
  if (outcome) {
    return {};
  }
  // Puts come first, so a file that was to move has lost its new name by the time that it gets its old one
  // back.
  std::vector<std::shared_ptr<OverlayFile>> restored;
  for (const auto& [change, before] : steps) {
    if (!change || !change->given_up) {
      continue;
    }
    OverlayEntry& name = ledger_.entry_at(change->path);
    const bool comes_back = before && before->path.empty();
    if (comes_back) {
      ledger_.files[before->id] = before;
      ledger_.place(name, before);
      restored.push_back(before);
    } else if (change->action == ChangeAction::put && name.file == change->file) {
      ledger_.place(name, nullptr);
    }
    if (!comes_back) {
      ledger_.withdraw(name);
    }
    ledger_.expire_name(change->path);
  }
  for (const std::shared_ptr<OverlayFile>& file : restored) {
    ledger_.align(*file);
    if (!file->is_new && file->changes.empty() && !file->content.layers.empty() &&
        file->content.layers.front().generation <= file->committed) {
      order_.put(file, Ordering::leads);
    }
  }
  std::ignore = ledger_.save();
  return outcome;
}

Result<> NamespaceOps::await_earlier(Lock& lock, const Cancel& cancel) {
  FL_TRY(drafts_.acknowledge(lock, {}, cancel));
  if (ledger_.options.write_back) {
    return {};
  }
  const std::uint64_t last = order_.hurry(true);
  if (!wait_for(ledger_.progress, lock, cancel, [&] { return !order_.can_move(last); })) {
    return cancelled();
  }
  const bool has_failed = !order_.failed().empty() && *order_.failed().begin() <= last;
  return has_failed ? std::unexpected(*ledger_.changes.at(*order_.failed().begin())->failure) : Result<>();
}

Result<ResolvedPath> NamespaceOps::locate_new(Lock& lock, InodeId parent, const std::string& name,
                                              EntryKind kind, const RequestContext& context) {
  FL_TRY(check_name(FL_TRY(tree_.prefix_of(parent)) + name, kind));
  lock.lock();
  const Instant deadline = SteadyClock::now() + ledger_.options.wait_timeout;
  const bool has_waited = wait_for(ledger_.progress, lock, context.cancel, [&] {
    return ledger_.changes.size() < kMaxChanges || !order_.can_move(UINT64_MAX) ||
           SteadyClock::now() > deadline;
  });
  if (!has_waited || ledger_.changes.size() >= kMaxChanges) {
    return has_waited ? fail(ErrorKind::no_space, "{} changes are waiting to be sent", kMaxChanges)
                      : cancelled();
  }
  FL_TRY(ledger_.journal.reserve());
  lock.unlock();
  ResolvedPath spot = FL_TRY(tree_.locate(lock, parent, name, context.cancel));
  FL_TRY(spot.entry ? Result<>() : tree_.check_other_path(spot.path, kind));
  return spot;
}

Result<LookupResult> NamespaceOps::show_repeated(Lock& lock, const ResolvedPath& spot, EntryKind kind,
                                                 const RequestContext& context) {
  if (!context.resent || spot.entry->kind != kind) {
    return fail(ErrorKind::exists, "it exists");
  }
  LookupResult shown = FL_TRY(tree_.show(spot));
  return await_earlier(lock, context.cancel).transform([&] { return shown; });
}

Result<LookupResult> NamespaceOps::acknowledge_new(Lock& lock, const ResolvedPath& spot,
                                                   const NameChange& step, const Cancel& cancel) {
  LookupResult shown = FL_TRY(show_new(spot, step.change->file));
  if (const Result<> done = acknowledge(lock, {step}, cancel); !done) {
    ledger_.nodes.forget(shown.id, 1);
    return std::unexpected(done.error());
  }
  return shown;
}

Result<LookupResult> NamespaceOps::show_new(ResolvedPath spot, const std::shared_ptr<OverlayFile>& file) {
  spot.file = file;
  spot.entry = Overlay::entry_of(*file);
  spot.valid_for = ledger_.view.catalog().valid_for(WallClock::now());
  touch(spot.parent);
  LookupResult shown = FL_TRY(tree_.show(spot));
  return ledger_.save().transform([&] { return shown; });
}

}  // namespace feedline::writing
