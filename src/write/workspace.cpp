#include "write/workspace.h"

#include <filesystem>

namespace feedline::writing {
namespace {

/// The kernel reports the end of a file a moment after `close` has returned.
constexpr Duration kReleaseWait = 200ms;

constexpr std::size_t kMaxNamed = 20;

}  // namespace

Result<std::unique_ptr<Workspace>> Workspace::open(std::shared_ptr<View> view,
                                                   std::shared_ptr<InodeTable> nodes,
                                                   WorkspaceOptions options) {
  auto ledger = std::make_unique<Overlay>(*view, *nodes, std::move(options));
  FL_TRY(ledger->recover());
  return std::unique_ptr<Workspace>(new Workspace(std::move(view), std::move(nodes), std::move(ledger)));
}

Workspace::Workspace(std::shared_ptr<View> view, std::shared_ptr<InodeTable> nodes,
                     std::unique_ptr<Overlay> ledger)
    : view_(std::move(view)),
      nodes_(std::move(nodes)),
      ledger_(std::move(ledger)),
      order_(*ledger_),
      uploads_(*ledger_, view_),
      tree_(*ledger_),
      drafts_(*ledger_, order_, uploads_),
      edits_(*ledger_, order_, tree_, drafts_),
      renames_(*ledger_, order_, tree_, edits_),
      unsent_(*ledger_, order_),
      publisher_(*ledger_, view_, order_, uploads_),
      housekeeper_(std::in_place, *ledger_, uploads_) {}

Inode Workspace::describe(InodeId inode, Inode node) {
  const Lock lock(ledger_->mutex);
  if (const std::shared_ptr<OverlayFile> file = ledger_->file_of(inode)) {
    node.entry.size = file->content.size();
    node.entry.modified = file->modified;
    node.entry.mode = file->mode;
    node.is_linked = !file->path.empty();
    return node;
  }
  // The file may have gone back to its listing since the caller looked.
  return nodes_->find(inode).value_or(node);
}

std::uint64_t Workspace::free_bytes() {
  DiskCache& store = view_->cache().disk_cache();
  const DiskCache::Totals totals = store.totals();
  const std::uint64_t fixed = totals.pinned + view_->cache().counters().staged_bytes;
  std::error_code ignored;
  const std::uint64_t on_disk = std::filesystem::space(ledger_->options.folder, ignored).available;
  const std::uint64_t reachable =
      std::min(store.usable_bytes(), std::min(on_disk, totals.capacity) + totals.used);
  return reachable - std::min(fixed, reachable);
}

void Workspace::watch_names(std::function<void(InodeId parent, const std::string& name)> watcher) {
  const Lock lock(ledger_->mutex);
  ledger_->on_name_changed = std::move(watcher);
}

Result<Backlog> Workspace::sync(SyncMode persistence, const Cancel& cancel) {
  Lock lock(ledger_->mutex);
  ledger_->progress.wait_for(lock, kReleaseWait, [&] {
    return std::ranges::none_of(ledger_->files, [](const auto& file) {
      return file.second->is_dirty() && !file.second->path.empty();
    });
  });

  const Cancel stop = [&] { return closed_ || cancel(); };
  const auto gives_up = [&] {
    return persistence == SyncMode::stop_at_outage && view_->source().congestion().in_outage();
  };
  const auto wait_until_sent = [&](std::uint64_t serial) {
    return wait_for(ledger_->progress, lock, stop, [&] { return !order_.can_move(serial) || gives_up(); });
  };
  std::uint64_t last = order_.hurry(true);
  bool waited = wait_until_sent(last);
  // Modes and times are queued as their files arrive.
  if (waited && (ledger_->changes.empty() || ledger_->changes.begin()->first > last)) {
    for (const auto& [serial, change] : ledger_->changes) {
      last = change->action == ChangeAction::put_attributes ? serial : last;
    }
    order_.hurry(true);
    waited = wait_until_sent(last);
  }
  uploads_.abort_dropped();
  const auto is_being_aborted = [](const auto& upload) {
    return upload.second->dropped && upload.second->next_abort <= SteadyClock::now();
  };
  if (!waited || !wait_for(ledger_->progress, lock, stop, [&] {
        return std::ranges::none_of(ledger_->uploads, is_being_aborted) || gives_up();
      })) {
    return cancelled();
  }

  Backlog left = backlog_until(last);
  ledger_->notices.clear();
  ledger_->rows.record_notices(*ledger_);
  expire_listings();
  return ledger_->save().transform([&] { return left; });
}

void Workspace::upload_before_unlock(InodeId inode, const Cancel& cancel) {
  if (drafts_.has_writes(inode)) {
    std::ignore = drafts_.sync(inode, {.cancel = cancel});  // Its `close` reports a failure.
  }
  Lock lock(ledger_->mutex);
  // A change that has a waiter is another process's.
  const std::uint64_t last = order_.hurry(true);
  const auto is_held = [&](const auto& change) {
    return change.first <= last && change.second->waiters == 0;
  };
  std::ignore = wait_for(
      ledger_->progress, lock, [&] { return closed_ || cancel(); },
      [&] { return std::ranges::none_of(ledger_->changes, is_held) || !order_.can_move(last); });
}

Result<bool> Workspace::adopt_version(InodeId inode, const ObjectInfo& current) {
  const Lock lock(ledger_->mutex);
  const ListingEntry entry = entry_for(WorkspaceState::listing_key_of(current.key).second, current);
  const std::shared_ptr<OverlayFile> file = ledger_->file_of(inode);
  if (!file) {
    const std::optional<Inode> node = nodes_->find(inode);
    if (!node || node->entry.version == current.version || ledger_->find_entry(current.key) != nullptr) {
      return false;
    }
    ListingEntry now = entry;
    now.mode = node->entry.mode;
    return nodes_->rebind(inode, node->parent, now).transform([] { return true; });
  }
  const bool is_untouched = file->is_new ? file->content.size() == 0 : file->content.layers.empty();
  if (file->path != current.key || !is_untouched || !file->changes.empty() ||
      file->content.base.version == current.version) {
    return false;
  }
  for (const WriteLayer& layer : std::exchange(file->content.layers, {})) {
    ledger_->rows.record_removal(*file, layer);
  }
  file->content.base = object_for(view_->origin(), parent_prefix(current.key), entry);
  file->modified = current.modified;
  file->is_new = false;
  OverlayEntry& name = ledger_->entry_at(current.key);
  name.stored = {.exists = true, .version = current.version};
  name.published = WallClock::now();  // An earlier listing doesn't count for it.
  ledger_->rows.record(*file);
  ledger_->rows.record(name);
  FL_TRY(ledger_->save());
  ledger_->align(*file);
  return true;
}

bool Workspace::is_only_local(const std::string& path) {
  const Lock lock(ledger_->mutex);
  const OverlayEntry* name = ledger_->find_entry(path);
  return name != nullptr && name->file && !name->stored.exists;
}

bool Workspace::has_overlay_file(const std::string& path) {
  const Lock lock(ledger_->mutex);
  const OverlayEntry* name = ledger_->find_entry(path);
  return name != nullptr && name->file;
}

Backlog Workspace::backlog() {
  const Lock lock(ledger_->mutex);
  return backlog_until(UINT64_MAX);
}

void Workspace::on_unmount() {
  const Lock lock(ledger_->mutex);
  ledger_->end_session();
  std::ignore = ledger_->save();
  order_.hurry(true);
}

bool Workspace::is_drained() {
  const Lock lock(ledger_->mutex);
  return ledger_->changes.empty() && ledger_->uploads.empty() && ledger_->notices.empty() &&
         std::ranges::none_of(ledger_->files, [](const auto& file) { return file.second->arriving; });
}

void Workspace::close() {
  if (!closed_.exchange(true)) {
    housekeeper_.reset();
    publisher_.stop();
    const Lock lock(ledger_->mutex);
    std::ignore = ledger_->save();
    expire_listings();
  }
}

Backlog Workspace::backlog_until(std::uint64_t serial) const {
  Backlog backlog{.notices = ledger_->notices};
  for (const auto& [number, change] : ledger_->changes) {
    if (number > serial) {
      break;
    }
    if (change->failure && backlog.failures.size() < kMaxNamed) {
      backlog.failures.push_back({.path = change->path, .cause = change->failure->message});
    } else if (change->action == ChangeAction::put && backlog.waiting.size() < kMaxNamed) {
      backlog.waiting.push_back(change->path);
    }
    // A file counts once, by its first change.
    if (!change->file || change->file->changes.front() == change.get()) {
      ++backlog.files;
      for (const WriteLayer& layer :
           change->file ? std::span(change->file->content.layers) : std::span<WriteLayer>()) {
        backlog.bytes += layer.generation <= change->file->committed ? layer.written_bytes() : 0;
      }
    }
  }
  return backlog;
}

/// So that the machine's other mounts, and the next one of this folder, show what was sent.
void Workspace::expire_listings() {
  for (const auto& [prefix, folder] : ledger_->folders) {
    const WallTime listed = view_->catalog().last_listing(prefix).time;
    if (std::ranges::any_of(folder.names, [&](const auto& name) { return name.second.published > listed; }) &&
        listed != WallTime()) {
      view_->cache().listings().expire(view_->origin(), prefix, ListingCache::Scope::folder);
    }
  }
}

}  // namespace feedline::writing
