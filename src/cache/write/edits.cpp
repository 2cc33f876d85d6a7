#include "cache/write/edits.h"

#include "cache/catalog/attributes.h"

namespace feedline::writing {
namespace {

/// Each takes about a kilobyte of memory. Past this, a writer waits for the source.
constexpr std::size_t kMaxChanges = 100'000;

/// Deletions that follow each other are one wave.
constexpr std::uint64_t kShapeOfRemoval = 0;

}  // namespace

Result<Shown> Edits::create(NodeId parent, const std::string& name, std::uint16_t permissions,
                            const Actor& actor) {
  Lock lock(ledger_.mutex, std::defer_lock);
  const Spot spot = FL_TRY(locate_new(lock, parent, name, Kind::file, actor));
  if (spot.entry && !(spot.file && std::ranges::contains(spot.file->handles, actor.request))) {
    return fail(ErrorKind::exists, "it exists");
  }
  const std::shared_ptr<File> file =
      spot.file ? spot.file : ledger_.add_file(Kind::file, permissions | kModeGiven);
  if (!spot.file) {
    file->is_new = true;
    drafts_.add_handle(*file, actor);
    drafts_.draft_of(*file);
    ledger_.place(ledger_.claim(spot.path, std::nullopt), file);
  }
  Result<Shown> shown = show_new(spot, file);
  if (shown) {
    ledger_.nodes.count_open(shown->id, 1);
  } else if (file->is_new) {
    file->handles.clear();  // The kernel gets no handle, so it will release none.
    ledger_.discard_draft(file);
  }
  return shown;
}

Result<Shown> Edits::make_folder(NodeId parent, const std::string& name, std::uint16_t permissions,
                                 const Actor& actor) {
  Lock lock(ledger_.mutex, std::defer_lock);
  const Spot spot = FL_TRY(locate_new(lock, parent, name, Kind::folder, actor));
  if (spot.entry) {
    return show_repeated(lock, spot, Kind::folder, actor);
  }
  ledger_.nodes.retire(ledger_.nodes.child(parent, name));
  return acknowledge_new(lock, spot, add_folder(spot, permissions | kModeGiven, WallClock::now()),
                         actor.cancel);
}

Result<Shown> Edits::make_link(NodeId parent, const std::string& name, const std::string& target,
                               const Actor& actor) {
  Lock lock(ledger_.mutex, std::defer_lock);
  const Spot spot = FL_TRY(locate_new(lock, parent, name, Kind::link, actor));
  if (spot.entry) {
    return show_repeated(lock, spot, Kind::link, actor);
  }
  const std::shared_ptr<File> file = ledger_.add_file(Kind::link, 0);
  ledger_.rows.note(*file);
  if (const Result<> saved = ledger_.save_write(*file, drafts_.draft_of(*file), 0, target); !saved) {
    ledger_.orphans.insert(file);
    return std::unexpected(saved.error());
  }
  ledger_.place(ledger_.claim(spot.path, std::nullopt), file);
  return acknowledge_new(lock, spot, {.change = drafts_.commit(file, order_.acknowledged_rank())},
                         actor.cancel);
}

Result<> Edits::remove(NodeId parent, const std::string& name, const Actor& actor) {
  Lock lock(ledger_.mutex, std::defer_lock);
  const Spot spot = FL_TRY(tree_.locate(lock, parent, name, actor.cancel));
  if (spot.entry && spot.entry->kind == Kind::folder) {
    return fail(ErrorKind::stale, "it has become a folder");
  }
  return finish_removal(lock, spot, actor);
}

Result<> Edits::remove_folder(NodeId parent, const std::string& name, const Actor& actor) {
  for (Lock lock(ledger_.mutex, std::defer_lock);; lock.unlock()) {
    const std::string prefix = FL_TRY(tree_.prefix_of(parent)) + name + '/';
    const Listed listed = FL_TRY(ledger_.view.catalog().list(prefix, actor.cancel));
    const Spot spot = FL_TRY(tree_.locate(lock, parent, name, actor.cancel));
    if (spot.path + '/' != prefix) {
      continue;
    }
    if (spot.entry && spot.entry->kind != Kind::folder) {
      return fail(ErrorKind::stale, "it is no folder any more");
    }
    return tree_.is_empty(prefix, listed) ? finish_removal(lock, spot, actor)
                                          : fail(ErrorKind::not_empty, "it is not empty");
  }
}

Result<> Edits::finish_removal(Lock& lock, const Spot& spot, const Actor& actor) {
  const NodeId inode = ledger_.node_at(spot.path);
  if (!spot.entry) {
    ledger_.nodes.retire(inode);
    return actor.repeated ? await_earlier(lock, actor.cancel) : fail(ErrorKind::not_found, "it is gone");
  }
  const std::shared_ptr<File> file = tree_.file_at(spot);
  const Step step = vacate(ledger_.name_at(spot.path), nullptr, order_.acknowledged_rank(), kShapeOfRemoval);
  keep_folder(spot.parent);
  FL_TRY(ledger_.save());
  ledger_.nodes.retire(inode);
  touch(spot.parent);
  const Result<> outcome = acknowledge(lock, {step}, actor.cancel);
  ledger_.collect(file);
  return outcome.and_then([&] { return ledger_.save(); });
}

Result<> Edits::set_attributes(NodeId inode, const NewAttributes& attributes) {
  const Lock lock(ledger_.mutex);
  std::shared_ptr<File> file = ledger_.file_of(inode);
  const Node node = ledger_.nodes.find(inode).value_or(Node{.named = false});
  const Entry old = file ? Ledger::entry_of(*file) : node.entry;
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
  const bool has_to_be_sent = ledger_.view.source().writer().keeps_attributes()
                                  ? mode != old.mode || modified != old.modified
                                  : (is_unusual(old.kind, mode) || is_unusual(old.kind, old.mode)) &&
                                        (mode != old.mode || modified != old.modified);
  if (has_to_be_sent && inode != ledger_.options.root && (file || node.named)) {
    file = FL_TRY(drafts_.take_up(inode));
  }
  if (file) {
    file->mode = mode;
    file->modified = modified;
    ledger_.rows.note(*file);
    // A put that hasn't begun takes them along. A folder's time has to follow the changes in it.
    const Change* last = file->changes.empty() ? nullptr : file->changes.back();
    const bool goes_along = file->is_dirty() || (last != nullptr && last->action == Action::put &&
                                                 !last->running && file->kind != Kind::folder);
    if (has_to_be_sent && !goes_along && !file->path.empty() && !file->stranded) {
      order_.add({.action = Action::put,
                  .path = file->path,
                  .file = file,
                  .generation = file->committed,
                  .rank = file->kind == Kind::folder ? Rank::follows : Rank::free});
    }
  }
  FL_TRY(ledger_.save());
  ledger_.nodes.set_attributes(inode, mode, modified);
  return {};
}

Result<> Edits::check_name(const std::string& path, Kind kind) const {
  const std::string name = State::place_of(path).second;
  if (name.starts_with(kOwnPrefix) || (name.ends_with(kLinkSuffix) && kind == Kind::file)) {
    return fail(ErrorKind::usage, "names that start with {} or end with {} are reserved", kOwnPrefix,
                kLinkSuffix);
  }
  return is_valid_name(name) ? ledger_.view.source().writer().check_key(key_for(path, kind))
                             : fail(ErrorKind::too_large, "the name is too long");
}

Step Edits::add_folder(const Spot& spot, std::uint16_t mode, WallTime modified) {
  const std::string prefix = spot.path + '/';
  if (!spot.entry && ledger_.find_name(spot.path) == nullptr && ledger_.find_folder(prefix) == nullptr) {
    ledger_.view.catalog().assume_empty(prefix);
  }
  Name& name = ledger_.claim(spot.path, spot.entry);
  // What is put beneath it doesn't wait for its marker, unless something else has to make way for that.
  const Rank rank = name.lane.empty() && !name.stored.exists ? Rank::free : Rank::leads;
  Step step{.before = name.file};
  const std::shared_ptr<File> file = ledger_.add_file(Kind::folder, mode);
  file->modified = modified;
  ledger_.place(name, file);
  step.change = order_.put(file, rank);
  return step;
}

Step Edits::vacate(Name& name, const std::shared_ptr<File>& moved, Rank rank, std::uint64_t shape) {
  Step step{.before = name.file};
  const bool is_folder = name.file->kind == Kind::folder;
  if (!moved) {
    name.file->upload.reset();
    order_.call_off(name, Order::Reason::deleted);
  }
  ledger_.place(name, nullptr);
  if (Name* hidden = is_folder ? ledger_.find_name(join_path(name.path, kAttributesName)) : nullptr) {
    for (Change* change : hidden->lane) {
      change->due = change->failure ? change->due : Instant();
    }
    ledger_.work.notify_one();
  }
  const Folder* beneath = is_folder ? ledger_.find_folder(name.path + '/') : nullptr;
  if (name.stored.exists || !name.lane.empty() || (beneath != nullptr && !beneath->serials.empty())) {
    step.change = order_.add({.action = is_folder ? Action::remove_folder : Action::remove,
                              .path = name.path,
                              .file = moved,
                              .rank = rank,
                              .shape = shape});
  } else {
    ledger_.settle(name, {});
  }
  return step;
}

void Edits::touch(NodeId folder) {
  if (const std::optional<Node> node = ledger_.nodes.find(folder)) {
    ledger_.nodes.set_attributes(folder, node->entry.mode, WallClock::now());
  }
}

void Edits::keep_folder(NodeId folder) {
  const std::optional<Node> node = ledger_.nodes.find(folder);
  if (!node || folder == ledger_.options.root || !node->named ||
      ledger_.view.source().writer().keeps_attributes()) {
    return;
  }
  const std::string path = ledger_.path_of(*node);
  const Listed listed = ledger_.view.catalog().last_listing(path + '/');
  if (ledger_.find_name(path) == nullptr && listed.listing && tree_.is_empty(path + '/', listed)) {
    order_.put(ledger_.take_up(path, node->entry, folder), Rank::free);
  }
}

Result<> Edits::acknowledge(Lock& lock, const std::vector<Step>& steps, const Cancel& cancel) {
  Changes changes;
  for (const Step& step : steps) {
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
  std::vector<std::shared_ptr<File>> restored;
  for (const auto& [change, before] : steps) {
    if (!change || !change->given_up) {
      continue;
    }
    Name& name = ledger_.name_at(change->path);
    const bool comes_back = before && before->path.empty();
    if (comes_back) {
      ledger_.files[before->id] = before;
      ledger_.place(name, before);
      restored.push_back(before);
    } else if (change->action == Action::put && name.file == change->file) {
      ledger_.place(name, nullptr);
    }
    if (!comes_back) {
      ledger_.withdraw(name);
    }
    ledger_.expire_name(change->path);
  }
  for (const std::shared_ptr<File>& file : restored) {
    ledger_.align(*file);
    if (!file->is_new && file->changes.empty() && !file->content.layers.empty() &&
        file->content.layers.front().generation <= file->committed) {
      order_.put(file, Rank::leads);
    }
  }
  std::ignore = ledger_.save();
  return outcome;
}

Result<> Edits::await_earlier(Lock& lock, const Cancel& cancel) {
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

Result<Spot> Edits::locate_new(Lock& lock, NodeId parent, const std::string& name, Kind kind,
                               const Actor& actor) {
  FL_TRY(check_name(FL_TRY(tree_.prefix_of(parent)) + name, kind));
  lock.lock();
  const Instant deadline = SteadyClock::now() + ledger_.options.patience;
  const bool has_waited = wait_for(ledger_.progress, lock, actor.cancel, [&] {
    return ledger_.changes.size() < kMaxChanges || !order_.can_move(UINT64_MAX) ||
           SteadyClock::now() > deadline;
  });
  if (!has_waited || ledger_.changes.size() >= kMaxChanges) {
    return has_waited ? fail(ErrorKind::no_space, "{} changes are waiting to be sent", kMaxChanges)
                      : cancelled();
  }
  FL_TRY(ledger_.journal.reserve());
  lock.unlock();
  Spot spot = FL_TRY(tree_.locate(lock, parent, name, actor.cancel));
  FL_TRY(spot.entry ? Result<>() : tree_.check_other_path(spot.path, kind));
  return spot;
}

Result<Shown> Edits::show_repeated(Lock& lock, const Spot& spot, Kind kind, const Actor& actor) {
  if (!actor.repeated || spot.entry->kind != kind) {
    return fail(ErrorKind::exists, "it exists");
  }
  Shown shown = FL_TRY(tree_.show(spot));
  return await_earlier(lock, actor.cancel).transform([&] { return shown; });
}

Result<Shown> Edits::acknowledge_new(Lock& lock, const Spot& spot, const Step& step, const Cancel& cancel) {
  Shown shown = FL_TRY(show_new(spot, step.change->file));
  if (const Result<> done = acknowledge(lock, {step}, cancel); !done) {
    ledger_.nodes.forget(shown.id, 1);
    return std::unexpected(done.error());
  }
  return shown;
}

Result<Shown> Edits::show_new(Spot spot, const std::shared_ptr<File>& file) {
  spot.file = file;
  spot.entry = Ledger::entry_of(*file);
  spot.valid_for = ledger_.view.catalog().valid_for(WallClock::now());
  touch(spot.parent);
  Shown shown = FL_TRY(tree_.show(spot));
  return ledger_.save().transform([&] { return shown; });
}

}  // namespace feedline::writing
