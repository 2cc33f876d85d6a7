#include "write/unsent_changes.h"

#include "write/save_to_folder.h"

namespace feedline::writing {
namespace {

std::string_view action_name_of(const Change& change) {
  if (change.is_removal()) {
    return change.action == ChangeAction::remove ? "delete" : "rmdir";
  }
  return change.file && change.file->kind == EntryKind::folder ? "mkdir" : "put";
}

std::string_view state_name_of(const Change& change) {
  if (change.failure) {
    return "failed";
  }
  if (change.blocked_by != 0) {
    return "blocked";
  }
  return change.is_running() ? "sending" : "waiting";
}

/// What each change sends. It differs if any of them has been added, has ended or has taken in a later
/// commit.
std::vector<std::pair<std::uint64_t, std::uint64_t>> fingerprint_of(const Changes& changes) {
  const auto what_is_sent = [](const auto& change) { return std::pair(change->serial, change->generation); };
  return changes | std::views::transform(what_is_sent) | std::ranges::to<std::vector>();
}

/// A file that was only moved, or given a mode, is still in the source and needs no copy.
std::vector<LocalCopy> copies_for(const Changes& changes, const std::string& path) {
  std::vector<LocalCopy> copies;
  std::set<const OverlayFile*> seen;
  for (const ChangePtr& change : changes) {
    const OverlayFile* file = change->file.get();
    if (!change->is_put() || file->kind == EntryKind::folder || file->path != change->path ||
        !seen.insert(file).second) {
      continue;
    }
    if (ContentSnapshot snapshot = file->content.snapshot(file->committed); !snapshot.equals_base()) {
      const std::size_t start = file->path == path ? parent_prefix(path).size() : as_prefix(path).size();
      copies.push_back({.path = file->path.substr(start),
                        .kind = file->kind,
                        .mode = file->mode,
                        .snapshot = std::move(snapshot)});
    }
  }
  return copies;
}

}  // namespace

std::vector<UnsentChanges::Item> UnsentChanges::list(std::string_view path) {
  std::vector<Item> items;
  const StateLock lock(mutex_);
  const ChangeTable& changes = queue_.changes();
  for (const auto& [serial, change] : changes) {
    if (is_within(change->path, path)) {
      const auto blocker = changes.find(change->blocked_by);
      items.push_back({.path = change->path,
                       .action = action_name_of(*change),
                       .bytes = change->bytes(),
                       .state = state_name_of(*change),
                       .cause = change->failure ? change->failure->message : "",
                       .waits_for = blocker == changes.end() ? "" : blocker->second->path});
    }
  }
  return items;
}

void UnsentChanges::offer_credentials(const std::shared_ptr<View>& view) {
  const SourceAccessPtr fallback = source_access_of(view);
  const StateLock lock(mutex_);
  for (const auto& [serial, change] : queue_.changes()) {
    queue_.set_fallback(*change, fallback);
  }
  queue_.hurry(false);
}

Result<> UnsentChanges::retry(std::string_view path, const Cancel& cancel) {
  const StateLock lock(mutex_);
  // Modes and times are queued as their files arrive, so they take a second round.
  for (int round = 0; round < 2; ++round) {
    const Changes changes = select(path);
    if (changes.empty() || (round > 0 && changes.front()->action != ChangeAction::put_attributes)) {
      break;
    }
    for (const ChangePtr& change : changes) {
      queue_.ignore_lost_members(*change);
    }
    queue_.hurry(true);
    if (!queue_.wait_until_stalled(changes.back()->serial, cancel)) {
      return cancelled();
    }
  }
  return {};
}

Result<UnsentChanges::Discarded> UnsentChanges::discard(const std::string& path, const std::string& save_to,
                                                        const Cancel& cancel) {
  const StateLock lock(mutex_);
  const Changes suspended = select(path);
  FL_TRY(check_unused(suspended));
  for (const ChangePtr& change : suspended) {
    queue_.suspend(*change);
  }
  const Result<Discarded> outcome = save_and_drop(suspended, path, save_to, cancel);
  for (const ChangePtr& change : suspended) {
    queue_.resume(*change);
  }
  if (!outcome) {
    return fail(outcome.error().kind, "{}. Nothing was discarded", outcome.error().message);
  }
  FL_TRY(journal_.save());
  return journal_.sync().transform([&] { return *outcome; });
}

Result<UnsentChanges::Discarded> UnsentChanges::save_and_drop(const Changes& suspended,
                                                              const std::string& path,
                                                              const std::string& save_to,
                                                              const Cancel& cancel) {
  if (!mutex_.wait_for_progress(cancel, [&] { return std::ranges::none_of(suspended, &Change::is_busy); })) {
    return cancelled();
  }
  const Changes changes = select(path);
  const auto fingerprint = fingerprint_of(changes);
  const std::vector<LocalCopy> copies =
      save_to.empty() ? std::vector<LocalCopy>() : copies_for(changes, path);
  FL_TRY(mutex_.unlocked([&] {
    const Result<> saved = save_local_copies(access_, copies, save_to, cancel);
    return saved && cancel() ? cancelled() : saved;
  }));
  if (fingerprint_of(select(path)) != fingerprint || !std::ranges::all_of(changes, &Change::is_suspended)) {
    return fail(ErrorKind::failed, "it is still being changed");
  }
  FL_TRY(check_unused(changes));
  drop(changes);
  return Discarded{.changes = changes.size(), .saved_files = copies.size()};
}

/// A rename is a put and then the removal of the old path. That removal must not go on alone, so it is
/// included.
Changes UnsentChanges::select(std::string_view path) const {
  Changes changes;
  std::set<const OverlayFile*> unsent_files;
  for (const auto& [serial, change] : queue_.changes()) {
    const bool is_removal_of_original =
        change->action == ChangeAction::remove && unsent_files.contains(change->file.get());
    if (is_within(change->path, path) || is_removal_of_original) {
      changes.push_back(change);
      if (change->is_put()) {
        unsent_files.insert(change->file.get());
      }
    }
  }
  return changes;
}

Result<> UnsentChanges::check_unused(const Changes& changes) {
  for (const ChangePtr& change : changes) {
    const FilePtr& file = overlay_.entry_at(change->path).file;
    if (change->waiters > 0 || (file && !file->handles.empty())) {
      return fail(ErrorKind::failed, "{} is still being written. Stop its writer first",
                  printable(change->path));
    }
  }
  return {};
}

void UnsentChanges::drop(const Changes& changes) {
  std::set<std::string> paths;
  for (const ChangePtr& change : changes) {
    paths.insert(change->path);
    queue_.give_up(*change, {.message = "it was discarded"});
    if (change->action == ChangeAction::put_attributes) {
      overlay_.on_attributes_discarded(parent_prefix(change->path));
    }
  }
  for (const std::string& path : paths) {
    if (const OverlayEntry& entry = overlay_.entry_at(path); entry.changes.empty()) {
      overlay_.revert(entry);
    }
  }
  for (const ChangePtr& change : changes) {
    overlay_.drop_if_unused(change->file);
    overlay_.drop_if_unused(change->original);
  }
}

}  // namespace feedline::writing
