#include "write/unsent_changes.h"

#include <ranges>

#include "write/local_copies.h"

namespace feedline::writing {
namespace {

std::string_view action_name_of(const Change& change) {
  if (change.action == ChangeAction::remove || change.action == ChangeAction::remove_folder) {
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
  return change.running ? "sending" : "waiting";
}

/// What each change sends. It differs if any of them has been added, has ended or has taken in a later
/// commit.
std::vector<std::pair<std::uint64_t, std::uint64_t>> fingerprint_of(const Changes& changes) {
  return changes | std::views::transform([](const auto& change) {
           return std::pair(change->serial, change->generation);
         }) |
         std::ranges::to<std::vector>();
}

/// A file that was only moved, or given a mode, is still in the source and needs no copy.
std::vector<LocalCopy> copies_for(const Changes& changes, const std::string& path) {
  std::vector<LocalCopy> copies;
  std::set<const OverlayFile*> seen;
  for (const std::shared_ptr<Change>& change : changes) {
    const OverlayFile* file = change->file.get();
    if (change->action != ChangeAction::put || file->kind == EntryKind::folder ||
        file->path != change->path || !seen.insert(file).second) {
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
  const Lock lock(ledger_.mutex);
  for (const auto& [serial, change] : ledger_.changes) {
    if (is_within(change->path, path)) {
      const auto blocker = ledger_.changes.find(change->blocked_by);
      items.push_back(
          {.path = change->path,
           .action = action_name_of(*change),
           .bytes = change->action == ChangeAction::put ? change->file->content.size(change->generation) : 0,
           .state = state_name_of(*change),
           .cause = change->failure ? change->failure->message : "",
           .waits_for = blocker == ledger_.changes.end() ? "" : blocker->second->path});
    }
  }
  return items;
}

void UnsentChanges::offer_credentials(const std::shared_ptr<View>& view) {
  const Lock lock(ledger_.mutex);
  for (const auto& [serial, change] : ledger_.changes) {
    change->newer_view = view;
  }
  order_.hurry(false);
}

Result<> UnsentChanges::retry(std::string_view path, const Cancel& cancel) {
  Lock lock(ledger_.mutex);
  // Modes and times are queued as their files arrive, so they take a second round.
  for (int round = 0; round < 2; ++round) {
    const Changes changes = select(path);
    if (changes.empty() || (round > 0 && changes.front()->action != ChangeAction::put_attributes)) {
      break;
    }
    order_.hurry(true);
    if (!wait_for(ledger_.progress, lock, cancel, [&] { return !order_.can_move(changes.back()->serial); })) {
      return cancelled();
    }
  }
  return {};
}

Result<UnsentChanges::Discarded> UnsentChanges::discard(const std::string& path, const std::string& save_to,
                                                        const Cancel& cancel) {
  Lock lock(ledger_.mutex);
  const Changes withheld = select(path);
  FL_TRY(check_unused(withheld));
  for (const std::shared_ptr<Change>& change : withheld) {
    change->withheld = true;
    change->interruption.request_stop();
  }

  const auto attempt = [&]() -> Result<Discarded> {
    const auto is_busy = [](const auto& change) {
      return change->running || (change->file && change->file->arriving);
    };
    if (!wait_for(ledger_.progress, lock, cancel, [&] { return std::ranges::none_of(withheld, is_busy); })) {
      return cancelled();
    }
    const Changes changes = select(path);
    const auto fingerprint = fingerprint_of(changes);
    const std::vector<LocalCopy> copies =
        save_to.empty() ? std::vector<LocalCopy>() : copies_for(changes, path);
    lock.unlock();
    const Result<> saved = save_local_copies(ledger_.view, copies, save_to, cancel).and_then([&] {
      return cancel() ? cancelled() : Result<>();
    });
    lock.lock();
    FL_TRY(saved);
    if (fingerprint_of(select(path)) != fingerprint || !std::ranges::all_of(changes, &Change::withheld)) {
      return fail(ErrorKind::failed, "it is still being changed");
    }
    FL_TRY(check_unused(changes));
    drop(changes);
    return Discarded{.changes = changes.size(), .saved_files = copies.size()};
  };
  const Result<Discarded> outcome = attempt();
  for (const std::shared_ptr<Change>& change : withheld) {
    change->withheld = false;
  }
  ledger_.work.notify_one();
  if (!outcome) {
    return fail(outcome.error().kind, "{}. Nothing was discarded", outcome.error().message);
  }
  FL_TRY(ledger_.save());
  lock.unlock();
  return ledger_.journal.sync().transform([&] { return *outcome; });
}

/// A rename is a put and then the removal of the old name, which must not go on alone.
Changes UnsentChanges::select(std::string_view path) const {
  Changes changes;
  std::set<const OverlayFile*> unsent_files;
  for (const auto& [serial, change] : ledger_.changes) {
    const bool is_removal_of_original =
        change->action == ChangeAction::remove && unsent_files.contains(change->file.get());
    if (is_within(change->path, path) || is_removal_of_original) {
      changes.push_back(change);
      if (change->action == ChangeAction::put) {
        unsent_files.insert(change->file.get());
      }
    }
  }
  return changes;
}

Result<> UnsentChanges::check_unused(const Changes& changes) {
  for (const std::shared_ptr<Change>& change : changes) {
    const std::shared_ptr<OverlayFile>& file = ledger_.entry_at(change->path).file;
    if (change->waiters > 0 || (file && !file->handles.empty())) {
      return fail(ErrorKind::failed, "{} is still being written. Stop its writer first",
                  printable(change->path));
    }
  }
  return {};
}

void UnsentChanges::drop(const Changes& changes) {
  std::set<std::string> paths;
  for (const std::shared_ptr<Change>& change : changes) {
    paths.insert(change->path);
    order_.give_up(*change, {.message = "it was discarded"});
    if (change->action == ChangeAction::put_attributes) {
      for (auto& [place, name] : ledger_.folder_of(change->path).names) {
        name.attributes_due = false;
        ledger_.rows.record(name);
      }
    }
  }
  for (const std::string& path : paths) {
    if (OverlayEntry& name = ledger_.entry_at(path); name.lane.empty()) {
      ledger_.withdraw(name);
    }
  }
  for (const std::shared_ptr<Change>& change : changes) {
    ledger_.collect(change->file);
  }
}

}  // namespace feedline::writing
