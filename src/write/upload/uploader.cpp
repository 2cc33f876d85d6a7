#include "write/upload/uploader.h"

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline::writing {
namespace {

constexpr Duration kLongestSleep = 1s;

std::string attributes_path_for(std::string_view path) {
  return std::string(parent_prefix(path)).append(kAttributesName);
}

/// A request that waits for its upload commits without flushing the staging file, so a power cut may leave
/// the commit without its bytes. Either that request never returned, or the source has the object.
bool is_lost_in_power_cut(const Change& change, const ContentSnapshot& snapshot) {
  return change.is_recovered && change.ordering == Ordering::ordered && snapshot.is_damaged();
}

/// The changes of other members that this one has to follow. As after a refusal, a small file or a symbolic
/// link may be a marker, and a deletion may be of what an unsent file succeeds.
std::optional<EarlierChanges> changes_to_follow(const Change& change, const std::string& root) {
  const bool is_data =
      change.is_put() && (change.bytes() > kMaxMarkerBytes || (change.run != 0 && change.level == 0));
  // The rename of a folder has recalled all that lies in it.
  if (change.ordering != Ordering::barrier || is_data || change.is_part_of_move) {
    return std::nullopt;
  }
  if (!change.is_put() || change.file->kind == EntryKind::link) {
    return EarlierChanges{.prefix = root, .before = change.made_at};
  }
  const std::string_view scope = scope_of_marker(change.path);
  return EarlierChanges{.prefix = scope.size() < root.size() ? root : std::string(scope),
                        .before = change.made_at,
                        .except_pattern = change.pattern};
}

}  // namespace

Uploader::Uploader(StateMutex& mutex, StateJournal& journal, StagingArea& staging, Overlay& overlay,
                   UploadQueue& queue, PartUploader& parts, SourceAccessPtr access, DiskCache& disk_cache,
                   CacheCounters& counters, WorkspacePeers* peers, bool write_back, UploadWatcher watcher)
    : mutex_(mutex),
      journal_(journal),
      staging_(staging),
      overlay_(overlay),
      queue_(queue),
      parts_(parts),
      access_(std::move(access)),
      disk_cache_(disk_cache),
      counters_(counters),
      peers_(peers),
      write_back_(write_back),
      watcher_(std::move(watcher)),
      dispatcher_([this] { dispatch(); }) {}

Uploader::~Uploader() {
  {
    const StateLock lock(mutex_);
    is_stopping_ = true;
    mutex_.notify_work();
  }
  dispatcher_.join();
  parts_.stop();
  senders_.join();
}

void Uploader::dispatch() {
  for (const StateLock lock(mutex_); !is_stopping_;) {
    Instant next = SteadyClock::now() + kLongestSleep;
    const unsigned window = access_->source.congestion().upload_window();
    UploadQueue::Started started = queue_.start(window - std::min(window, running_weight_),
                                                access_->source.writer().traits().removes_in_bulk, next);
    for (const ChangePtr& change : started.running) {
      start_sender(change);
    }
    start_removals(std::move(started.removals));
    for (const ChangePtr& change : started.large_and_waiting) {
      parts_.send_ahead(*change);
    }
    mutex_.wait_for_work(next);
  }
}

void Uploader::start_sender(const ChangePtr& change) {
  if (senders_.spawn([this, change] { send(*change); })) {
    running_weight_ += change->weight;
  } else {
    queue_.requeue(*change);
  }
}

void Uploader::send(const Change& change) {
  ++counters_.active_uploads;
  const StateLock lock(mutex_);
  const unsigned weight = change.weight;
  const SourceAccessPtr fallback = change.fallback;
  const Cancel cancel = [this, interruption = change.interruption.get_token()] {
    return interruption.stop_requested() || is_stopping_;
  };
  ConditionalWriter writer(change.uses_fallback ? fallback : access_, parts_, cancel);
  Result<> outcome = sync_journal_for(std::array{&change});
  outcome = outcome ? wait_for_members(change, cancel) : outcome;
  outcome = outcome && change.folder_move ? move_folder(change, cancel) : outcome;
  if (outcome && change.is_put()) {
    outcome = put(change, writer);
  } else if (outcome) {
    outcome = change.is_removal() ? remove(change, writer) : put_attributes(change, writer);
  }
  if (!outcome) {
    on_failure(change, outcome.error());
  } else if (const OverlayEntry* attributes =
                 fallback ? overlay_.find_entry(attributes_path_for(change.path)) : nullptr) {
    // The mode and the time that follow the change need the same credentials.
    for (const Change* next : attributes->changes) {
      queue_.set_fallback(*next, fallback);
    }
  }
  overlay_.drop_if_unused(change.file);
  overlay_.drop_if_unused(change.original);
  running_weight_ -= weight;
  queue_.notify_if_waiting();
  std::ignore = journal_.save();
  --counters_.active_uploads;
}

Result<> Uploader::sync_journal_for(std::span<const Change* const> changes) {
  // The request that made a change may not have saved it yet.
  std::ignore = journal_.save();
  // A power cut must not bring back a change that a later one of the same path has overtaken.
  const bool overtakes = std::ranges::any_of(changes, [&](const Change* change) FL_REQUIRES(kStateLock) {
    return overlay_.entry_at(change->path).uploaded_at != WallTime();
  });
  Result<> synced = overtakes ? journal_.sync() : Result<>();
  if (!synced) {
    synced.error().kind =
        ErrorKind::unavailable;  // The source has refused nothing, so the changes stay in order.
  }
  return synced;
}

Result<> Uploader::wait_for_members(const Change& change, const Cancel& cancel) {
  const std::optional<EarlierChanges> earlier =
      peers_ != nullptr && write_back_ ? changes_to_follow(change, overlay_.root_prefix()) : std::nullopt;
  if (!earlier) {
    return {};
  }
  // The other members may be waiting for an earlier change of ours, which needs room in the window.
  running_weight_ -= change.weight;
  queue_.notify_if_waiting();
  const bool ignores_lost_members = change.ignores_lost_members;
  const Result<> outcome =
      mutex_.unlocked([&] { return peers_->wait_for_earlier(*earlier, ignores_lost_members, cancel); });
  running_weight_ += change.weight;
  return outcome;
}

Result<> Uploader::put(const Change& change, ConditionalWriter& writer) {
  const OverlayFile& file = *change.file;
  const bool sends_time = file.kind != EntryKind::folder || (file.mode & kTimeGiven) != 0;
  PutRequest request{.path = change.path,
                     .kind = file.kind,
                     .snapshot = file.content.snapshot(change.generation),
                     .expected = overlay_.entry_at(change.path).in_source,
                     .mode = file.mode,
                     .owner = file.owner,
                     .modified = sends_time ? file.modified : WallTime(),
                     .write_id = hash64(pack(file.id, change.serial)),
                     .upload = std::move(change.upload),
                     .was_sent = change.was_sent(),
                     .is_hard_link = change.original != nullptr,
                     .is_exclusive = change.original && change.waiters > 0,
                     .moved_version = change.moved_version.value_or("")};
  if (change.replaces_target && peers_ != nullptr) {
    request.may_replace_theirs = [this, folder = std::string(parent_prefix(change.path))] {
      return peers_->is_written_by_others(folder);
    };
  }
  copy_for_orphans(key_for(change.path, request.expected.kind));
  Result<PutResult> attempted = mutex_.unlocked([&] { return writer.put(request); });
  if (request.was_sent || (!attempted && attempted.error().kind != ErrorKind::denied)) {
    queue_.on_sent(change);
  }
  PutResult result = FL_TRY(std::move(attempted));
  if (file.kind == EntryKind::folder) {
    result.version.clear();
  }
  if (result.conflict == Conflict::original_gone) {
    on_original_gone(change, request.snapshot.base.key);
    return {};
  }
  if (result.conflict == Conflict::name_taken) {
    on_name_taken(change);
    return {};
  }
  if (result.conflict == Conflict::stored_as_runs) {
    on_stored_as_runs(change, result);
    return {};
  }

  const Object object{.origin = overlay_.origin(),
                      .key = key_for(result.path, file.kind),
                      .version = result.version,
                      .size = request.snapshot.size};
  overlay_.rebase(file, change.generation, object);
  if (result.conflict == Conflict::none) {
    on_uploaded(overlay_.entry_at(change.path),
                {.exists = true, .kind = file.kind, .version = result.version}, &file);
    queue_.finish(change);
  } else {
    on_stored_beside(change, result);
  }
  if (result.is_verified && overlay_.contains(file) && !request.snapshot.has_spilled()) {
    const SharedBytes shared = !change.original                ? SharedBytes::none
                               : change.original->path.empty() ? SharedBytes::staged
                                                               : SharedBytes::staged_and_base;
    move_to_cache(file, object, std::move(request), shared);
  }
  return {};
}

void Uploader::move_to_cache(const OverlayFile& file, const Object& object, PutRequest request,
                             SharedBytes shared) {
  auto uploaded = std::make_shared<const ContentSnapshot>(std::move(request.snapshot));
  overlay_.set_being_cached(file, uploaded);
  std::ignore = journal_.save();
  mutex_.unlocked([&] {
    cache_after_upload(disk_cache_, *access_, *uploaded, request.checksums, object, shared, stopping_);
  });
  overlay_.set_being_cached(file, nullptr);
  mutex_.notify_progress();
  if (!object.is_small()) {
    mutex_.unlocked([&] {
      uploaded.reset();
      journal_.collect_garbage();  // While the staging file has a link too, evicting it would free nothing.
    });
  }
}

Result<> Uploader::put_attributes(const Change& change, ConditionalWriter& writer) {
  const std::string prefix(parent_prefix(change.path));
  std::map<std::string, std::optional<EntryAttributes>> lines;
  std::map<std::string, WallTime> seen;
  for (const auto& [key, entry] : overlay_.find_folder(prefix)->entries) {
    if (entry.attributes_due) {
      seen[key.second] = entry.uploaded_at;
      std::optional<EntryAttributes>& line = lines[key.second];
      if (entry.file && entry.in_source.exists && needs_stored_attributes(listing_entry_of(*entry.file))) {
        line = {.version = entry.in_source.version,
                .mode = entry.file->mode,
                .modified = entry.file->modified,
                .owner = entry.file->owner,
                .changed = entry.file->changed};
      }
    }
  }
  const Result<> outcome = mutex_.unlocked([&] { return writer.put_attributes(prefix, lines); });
  if (failed_as(outcome, ErrorKind::too_large)) {
    journal_.add_notice(format_text("the modes and times in {} are not kept: {}", printable(prefix),
                                    outcome.error().message));
  } else {
    FL_TRY(outcome);
  }

  for (const auto& [name, uploaded_at] : seen) {
    if (const OverlayEntry* entry = overlay_.find_entry(prefix + name);
        entry != nullptr && entry->uploaded_at == uploaded_at) {
      overlay_.on_attributes_uploaded(*entry, lines[name].has_value());
    }
  }
  queue_.finish(change);
  return {};
}

void Uploader::on_uploaded(const OverlayEntry& entry, SourceObject stored, const OverlayFile* file) {
  const bool attributes_due = !access_->source.writer().traits().stores_attributes &&
                              (entry.attributes_due || entry.has_attributes ||
                               (file != nullptr && needs_stored_attributes(listing_entry_of(*file))));
  overlay_.on_uploaded(entry, std::move(stored), attributes_due);
  watcher_(entry.path);
  if (attributes_due) {
    const std::string path = attributes_path_for(entry.path);
    if (const auto& queued = overlay_.entry_at(path).changes; queued.empty() || queued.back()->is_running()) {
      queue_.add({.action = ChangeAction::put_attributes, .path = path});
    }
  }
}

void Uploader::on_failure(const Change& change, const Error& error) {
  if (queue_.requeue_after(change, error)) {
    return;
  }
  if (change.waiters > 0 || is_outage(error) || !change.is_put() || change.file->changes.size() > 1) {
    return queue_.back_off(change, error);
  }
  // Without write-back nobody runs `feedline sync`, so a refused put that has no bytes to lose is given up.
  // It would otherwise hold up the writes that follow it.
  const ContentSnapshot snapshot = change.file->content.snapshot(change.generation);
  if ((write_back_ || snapshot.reads_from(Backing::staged)) && !is_lost_in_power_cut(change, snapshot)) {
    return queue_.back_off(change, error);
  }
  journal_.add_notice(format_text("cannot send {}: {}", printable(change.path), error.message));
  queue_.give_up(change, error);
  if (change.file->path == change.path) {
    overlay_.fail_commit(change.file);
  }
}

}  // namespace feedline::writing
