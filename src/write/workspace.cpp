#include "write/workspace.h"

#include "view/cluster_plugin.h"

namespace feedline::writing {
namespace {

/// The kernel releases a file a moment after `close` has returned.
constexpr Duration kReleaseWait = 200ms;

constexpr std::size_t kMaxBacklogPaths = 20;

}  // namespace

SourceAccessPtr source_access_of(const std::shared_ptr<View>& view) {
  return std::make_shared<SourceAccess>(
      view->origin(), view->source(), view->fetcher(),
      [view](auto&&... arguments) { return view->read(arguments...); },
      [view](auto&&... arguments) { return view->read_slices(arguments...); });
}

Result<std::unique_ptr<Workspace>> Workspace::open(std::shared_ptr<View> view,
                                                   std::shared_ptr<InodeTable> inodes,
                                                   WorkspaceOptions options) {
  std::unique_ptr<Workspace> workspace(new Workspace(std::move(view), std::move(inodes), std::move(options)));
  FL_TRY(workspace->recover());
  workspace->start_threads();
  return workspace;
}

Workspace::Workspace(std::shared_ptr<View> view, std::shared_ptr<InodeTable> inodes, WorkspaceOptions options)
    : view_(std::move(view)),
      inodes_(std::move(inodes)),
      options_(std::move(options)),
      peers_(cache_.cluster() != nullptr
                 ? cache_.cluster()->peers_for_workspace(view_->origin(), view_->root(), options_.write_back)
                 : nullptr),
      staging_(options_.folder, cache_.counters().staged_bytes, cache_.disk_io(),
               std::bind_front(&DiskCache::free_disk_space, &cache_.disk_cache()),
               tenant_ != nullptr ? &tenant_->staged_bytes : nullptr),
      journal_(
          mutex_, state_, staging_,
          std::min(cache_.disk_cache().usable_bytes(), tenant_ != nullptr ? tenant_->quota() : UINT64_MAX)),
      overlay_(state_, journal_, *inodes_, cache_.listings(), view_->origin(), view_->root(), options_.root),
      open_files_(mutex_, journal_, staging_, overlay_),
      tree_(mutex_, journal_, overlay_, *inodes_, view_->catalog(), view_->walker()),
      queue_(mutex_, state_.changes, journal_, overlay_, options_, peers_.get()),
      parts_(mutex_, state_.uploads, journal_, staging_, overlay_, access_, cache_.disk_cache(),
             cache_.counters(), options_.write_back, queue_.holds_temporary_names()),
      backpressure_(mutex_, journal_, overlay_, queue_, parts_, cache_.disk_cache(), cache_.counters(),
                    tenant_, options_.wait_timeout),
      size_limit_(options_.size_limit_file.empty()
                      ? nullptr
                      : std::make_unique<SizeLimit>(
                            options_.size_limit_file,
                            std::bind_front(&MergedTree::total_bytes, &tree_, view_->root()))),
      file_ops_(mutex_, journal_, overlay_, open_files_, queue_, parts_, backpressure_, size_limit_.get(),
                *inodes_, *access_, view_->scheduler(), options_.write_back, cache_.cluster() != nullptr),
      namespace_ops_(mutex_, journal_, overlay_, open_files_, tree_, queue_, parts_, backpressure_, *inodes_,
                     view_->catalog(), view_->walker(), view_->source(), options_.write_back),
      unsent_(mutex_, journal_, overlay_, queue_, *access_),
      member_requests_(mutex_, overlay_, queue_, view_->source().congestion()) {}

Result<> Workspace::recover() {
  const StateLock lock(mutex_);
  FL_TRY(journal_.replay());
  queue_.recover();
  parts_.recover();
  overlay_.recover();  // After the queue, since discarding a file's writes depends on its queued changes.
  return journal_.start_segment();
}

void Workspace::start_threads() {
  const auto on_uploaded = [this](const std::string& path) {
    view_->catalog().record_write(parent_prefix(path));
    if (ChangeListener* listener = cache_.cluster()) {
      listener->on_change(view_->origin(), path);
    }
  };
  closed_ = false;
  uploader_.emplace(mutex_, journal_, staging_, overlay_, queue_, parts_, access_, cache_.disk_cache(),
                    cache_.counters(), peers_.get(), options_.write_back, on_uploaded);
  gc_.emplace(mutex_, journal_, overlay_, parts_, view_->catalog(), cache_.listings(),
              view_->source().congestion());
  if (peers_) {
    peers_->attach(member_requests_);
  }
}

Inode Workspace::describe(InodeId inode, Inode node) {
  const StateLock lock(mutex_);
  if (const FilePtr file = overlay_.file_of(inode)) {
    node.entry.size = file->content.size();
    node.entry.modified = file->modified;
    node.entry.mode = file->mode;
    node.entry.owner = file->owner;
    node.entry.changed = file->changed;
    node.is_linked = !file->path.empty();
    return node;
  }
  // The overlay may have dropped the file since the caller looked.
  return inodes_->find(inode).value_or(node);
}

Result<bool> Workspace::recall(const Recall& recall, const Cancel& cancel) {
  return peers_ ? peers_->recall(recall, cancel) : false;
}

void Workspace::watch_names(Overlay::NameWatcher watcher) {
  const StateLock lock(mutex_);
  overlay_.watch_names(std::move(watcher));
}

Result<Backlog> Workspace::sync(SyncMode mode, const Cancel& cancel) {
  const StateLock lock(mutex_);
  mutex_.wait_for_progress(kReleaseWait, [&] FL_REQUIRES(kStateLock) {
    return std::ranges::none_of(
        overlay_.files(), [](const OverlayFile& file) { return file.is_dirty() && !file.path.empty(); });
  });

  const Cancel stop = [&] { return closed_ || cancel(); };
  const auto gives_up = [&] {
    return mode == SyncMode::stop_at_outage && view_->source().congestion().in_outage();
  };
  std::uint64_t last = queue_.hurry(true);
  const auto is_sent = [&] FL_REQUIRES(kStateLock) { return !queue_.can_progress(last) || gives_up(); };
  bool has_waited = mutex_.wait_for_progress(stop, is_sent);
  // Modes and times are queued as their files arrive.
  if (const ChangeTable& changes = queue_.changes();
      has_waited && (changes.empty() || changes.begin()->first > last)) {
    for (const auto& [serial, change] : changes) {
      last = change->action == ChangeAction::put_attributes ? serial : last;
    }
    queue_.hurry(true);
    has_waited = mutex_.wait_for_progress(stop, is_sent);
  }
  parts_.abort_abandoned();
  const auto is_aborted = [&] FL_REQUIRES(kStateLock) { return !parts_.has_due_aborts() || gives_up(); };
  if (!has_waited || !mutex_.wait_for_progress(stop, is_aborted)) {
    return cancelled();
  }

  if (peers_ && options_.write_back) {
    mutex_.unlocked([&] { peers_->withdraw(cancel); });
  }

  Backlog left = backlog_until(last);
  journal_.clear_notices();
  expire_listings();
  return journal_.save().transform([&] { return left; });
}

void Workspace::upload_before_unlock(InodeId inode, const Cancel& cancel) {
  if (file_ops_.has_writes(inode)) {
    std::ignore = file_ops_.sync(inode, {.cancel = cancel});  // The file's `close` reports a failure.
  }
  const StateLock lock(mutex_);
  // A change that has a waiter is another process's.
  const std::uint64_t last = queue_.hurry(true);
  const auto is_delayed = [&](const auto& change) {
    return change.first <= last && change.second->waiters == 0;
  };
  const auto is_sent = [&] FL_REQUIRES(kStateLock) {
    return std::ranges::none_of(queue_.changes(), is_delayed) || !queue_.can_progress(last);
  };
  std::ignore = mutex_.wait_for_progress([&] { return closed_ || cancel(); }, is_sent);
}

Result<bool> Workspace::adopt_version(InodeId inode, const ObjectInfo& current) {
  const StateLock lock(mutex_);
  return overlay_.adopt_version(inode, current);
}

bool Workspace::is_only_local(const std::string& path) {
  const StateLock lock(mutex_);
  const OverlayEntry* entry = overlay_.find_entry(path);
  return entry != nullptr && entry->file && !entry->in_source.exists;
}

bool Workspace::has_overlay_file(const std::string& path) {
  const StateLock lock(mutex_);
  const OverlayEntry* entry = overlay_.find_entry(path);
  return entry != nullptr && entry->file;
}

Backlog Workspace::backlog() {
  const StateLock lock(mutex_);
  return backlog_until(UINT64_MAX);
}

void Workspace::on_unmount() {
  const StateLock lock(mutex_);
  overlay_.on_unmount();
  std::ignore = journal_.save();
  queue_.hurry(true);
}

bool Workspace::is_drained() {
  const StateLock lock(mutex_);
  return queue_.changes().empty() && parts_.is_empty() && journal_.notices().empty() &&
         std::ranges::none_of(overlay_.files(), &OverlayFile::is_being_cached);
}

void Workspace::close() {
  if (!closed_.exchange(true)) {
    if (peers_) {
      peers_->detach();
    }
    gc_.reset();
    uploader_.reset();
    const StateLock lock(mutex_);
    std::ignore = journal_.save();
    expire_listings();
  }
}

Backlog Workspace::backlog_until(std::uint64_t serial) const {
  Backlog backlog{.notices = journal_.notices()};
  for (const auto& [number, change] : queue_.changes()) {
    if (number > serial) {
      break;
    }
    if (change->failure && backlog.failures.size() < kMaxBacklogPaths) {
      backlog.failures.push_back({.path = change->path, .cause = change->failure->message});
    } else if (change->is_put() && backlog.waiting.size() < kMaxBacklogPaths) {
      backlog.waiting.push_back(change->path);
    }
    // A file counts once, by its first change.
    if (!change->file || change->file->changes.front() == change.get()) {
      ++backlog.files;
      for (const WriteLayer& layer :
           change->file ? std::span(change->file->content.layers) : std::span<const WriteLayer>()) {
        backlog.bytes += layer.generation <= change->file->committed ? layer.written_bytes() : 0;
      }
    }
  }
  return backlog;
}

/// So that the machine's other mounts, and the next mount of this folder, show what was uploaded.
void Workspace::expire_listings() {
  for (const auto& [prefix, folder] : overlay_.folders()) {
    const WallTime listed = view_->catalog().last_listing(prefix).time;
    if (std::ranges::any_of(folder.entries,
                            [&](const auto& entry) { return entry.second.uploaded_at > listed; })) {
      overlay_.expire_listing(prefix);
    }
  }
}

}  // namespace feedline::writing
