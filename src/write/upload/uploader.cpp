#include "write/upload/uploader.h"

#include "base/packing.h"
#include "crypto/hash.h"
#include "write/upload/cache_after_upload.h"

namespace feedline::writing {
namespace {

/// At 20 ms an answer, these carry 6,000 small files a second.
constexpr unsigned kMaxSenders = 128;

/// A deleted file that is still open is downloaded before its object goes, up to this size.
constexpr std::uint64_t kMaxRescuedBytes = 4 * kGiB;

constexpr Duration kLongestSleep = 1s;

/// Runs `work` without the lock.
auto unlocked(Lock& lock, const auto& work) {
  lock.unlock();
  auto outcome = work();
  lock.lock();
  return outcome;
}

std::string attributes_path_for(std::string_view path) {
  return std::string(parent_prefix(path)).append(kAttributesName);
}

Result<std::shared_ptr<StagingFile>> copy_of(const Object& object, Overlay& ledger, const Cancel& cancel) {
  const DiskSpace::ReservationPtr room =
      ledger.view.cache().disk_cache().reserve(object.size, {.may_evict_active = true});
  if (!room) {
    return fail(ErrorKind::no_space, "the cache is full");
  }
  std::shared_ptr<StagingFile> staged = FL_TRY(ledger.staging.create(StagingArea::Purpose::bytes));
  const StagingFile::SharedFd file = FL_TRY(staged->open());
  std::string bytes;
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    bytes.resize(object.bytes_in(chunk));
    FL_TRY(ledger.view.read(object, chunk * kChunkBytes, bytes, cancel));
    FL_TRY(staged->write(*file, chunk * kChunkBytes, bytes));
  }
  return staged;
}

}  // namespace

Uploader::Uploader(Overlay& ledger, std::shared_ptr<View> view, UploadQueue& order, PartUploader& uploads)
    : ledger_(ledger),
      view_(std::move(view)),
      order_(order),
      uploads_(uploads),
      senders_([] { return kMaxSenders; }),
      dispatcher_([this] { dispatch(); }) {}

void Uploader::stop() {
  // Each of the two waits for jobs that end only when the other has been told.
  {
    const std::jthread parts([this] { uploads_.stop(); });
    senders_.stop();
  }
  {
    const Lock lock(ledger_.mutex);
    ledger_.work.notify_all();
  }
  dispatcher_ = {};
}

void Uploader::dispatch() {
  for (Lock lock(ledger_.mutex); !senders_.stopping()();) {
    Instant next = SteadyClock::now() + kLongestSleep;
    const std::size_t window = std::min(ledger_.view.source().congestion().window(), kMaxSenders);
    for (const std::shared_ptr<Change>& change : order_.start(window - std::min(window, running_), next)) {
      change->interruption = std::stop_source();
      if (senders_.try_submit(Priority::requested, 1, [this, change] { send(change); })) {
        ++running_;
      } else {
        change->running = false;
      }
    }
    ledger_.work.wait_until(lock, next);
  }
}

void Uploader::send(const std::shared_ptr<Change>& change) {
  std::atomic<unsigned>& senders = ledger_.view.cache().counters().active_uploads;
  ++senders;
  if (ledger_.options.write_back) {
    wake_without_preempting();
  }
  Lock lock(ledger_.mutex);
  const std::shared_ptr<View> newer_view = change->newer_view;
  ConditionalWriter delivery(
      change->uses_newer_view ? newer_view : view_, uploads_,
      [stopping = senders_.stopping(), interruption = change->interruption.get_token()] {
        return interruption.stop_requested() || stopping();
      });
  // A power cut must not bring back a change that a later one of the same name has overtaken.
  Result<> outcome = ledger_.entry_at(change->path).published == WallTime()
                         ? Result<>()
                         : unlocked(lock, [&] { return ledger_.journal.sync(); });
  if (!outcome) {
    outcome.error().kind =
        ErrorKind::unavailable;  // The source has refused nothing, so the change keeps its place.
  } else if (change->action == ChangeAction::put) {
    outcome = put(lock, *change, delivery);
  } else {
    outcome = change->action == ChangeAction::put_attributes ? put_attributes(lock, *change, delivery)
                                                             : remove(lock, *change, delivery);
  }
  if (!outcome) {
    note_failure(*change, outcome.error());
  } else if (const OverlayEntry* hidden =
                 newer_view ? ledger_.find_entry(attributes_path_for(change->path)) : nullptr) {
    // The mode and the time that follow it need the same credentials.
    std::ranges::for_each(hidden->lane, [&](Change* next) { next->newer_view = newer_view; });
  }
  ledger_.collect(change->file);
  std::ignore = ledger_.save();
  --running_;
  --senders;
  order_.note_room();
}

Result<> Uploader::put(Lock& lock, Change& change, ConditionalWriter& delivery) {
  OverlayFile& file = *change.file;
  const bool keeps_time = file.kind != EntryKind::folder || (file.mode & kTimeGiven) != 0;
  PutRequest request{.path = change.path,
                     .kind = file.kind,
                     .plan = file.content.snapshot(change.generation),
                     .stored = ledger_.entry_at(change.path).stored,
                     .mode = file.mode,
                     .modified = keeps_time ? file.modified : WallTime(),
                     .attempt = hash64(pack(file.id, change.serial)),
                     .upload = std::move(change.upload),
                     .was_sent = change.was_sent};
  rescue_orphans(lock, ledger_.entry_at(change.path));
  Result<PutResult> delivered = unlocked(lock, [&] { return delivery.put(request); });
  change.was_sent = request.was_sent || (!delivered && delivered.error().kind != ErrorKind::denied);
  PutResult result = FL_TRY(std::move(delivered));
  if (file.kind == EntryKind::folder) {
    result.version.clear();
  }

  if (result.fate == PutResult::Fate::vanished) {
    const std::string notice = format_text(
        "{} was changed or deleted by someone else before it could be {}", printable(request.plan.base.key),
        request.plan.base.key == change.path ? "given its mode and time"
                                             : "moved to " + printable(change.path));
    ledger_.tell_user(notice);
    order_.finish(change, fail(ErrorKind::stale, "{}", notice));
    if (file.path == change.path && file.changes.size() <= 1 && file.content.layers.empty() &&
        file.handles.empty()) {
      ledger_.withdraw(ledger_.entry_at(change.path));
    }
    return {};
  }
  if (result.fate == PutResult::Fate::salvaged) {
    note_salvage(change, result);
    return {};
  }

  const Object object{.origin = ledger_.view.origin(),
                      .key = key_for(result.path, file.kind),
                      .version = result.version,
                      .size = request.plan.size};
  rebase(file, change.generation, object);
  if (result.fate == PutResult::Fate::placed) {
    note_published(ledger_.entry_at(change.path),
                   {.exists = true, .kind = file.kind, .version = result.version}, &file);
    order_.finish(change, {});
  } else {
    divert(change, result);
  }
  std::ignore = ledger_.save();

  if (result.is_verified && ledger_.files.contains(file.id)) {
    file.arriving = true;
    lock.unlock();
    cache_after_upload(ledger_.view, request.plan, object, senders_.stopping());
    request = {};
    if (!object.is_small()) {
      ledger_.collect_garbage();  // While its blob has a link here too, evicting it would free nothing.
    }
    lock.lock();
    file.arriving = false;
    ledger_.progress.notify_all();
  }
  return {};
}

Result<> Uploader::remove(Lock& lock, Change& change, ConditionalWriter& delivery) {
  const SourceObject stored = ledger_.entry_at(change.path).stored;
  rescue_orphans(lock, ledger_.entry_at(change.path));
  if (change.action == ChangeAction::remove_folder) {
    FL_TRY(unlocked(lock, [&] { return delivery.remove_folder(change.path); }));
  } else if (!FL_TRY(unlocked(lock, [&] { return delivery.remove(change.path, stored); }))) {
    ledger_.tell_user(
        format_text("{} was changed by someone else, so it was not deleted", printable(change.path)));
  }
  note_published(ledger_.entry_at(change.path), {}, nullptr);
  order_.finish(change, {});
  return {};
}

Result<> Uploader::put_attributes(Lock& lock, Change& change, ConditionalWriter& delivery) {
  const std::string prefix(parent_prefix(change.path));
  std::map<std::string, std::optional<EntryAttributes>> lines;
  std::map<std::string, WallTime> seen;
  for (const auto& [place, name] : ledger_.folder_of(change.path).names) {
    if (name.attributes_due) {
      seen[place.second] = name.published;
      std::optional<EntryAttributes>& line = lines[place.second];
      if (name.file && name.stored.exists && needs_stored_attributes(name.file->kind, name.file->mode)) {
        line = {.version = name.stored.version, .mode = name.file->mode, .modified = name.file->modified};
      }
    }
  }
  const Result<> outcome = unlocked(lock, [&] { return delivery.put_attributes(prefix, lines); });
  if (!outcome && outcome.error().kind == ErrorKind::too_large) {
    ledger_.tell_user(format_text("the modes and times in {} are not kept: {}", printable(prefix),
                                  outcome.error().message));
  } else {
    FL_TRY(outcome);
  }

  for (const auto& [short_name, published] : seen) {
    if (OverlayEntry* name = ledger_.find_entry(prefix + short_name);
        name != nullptr && name->published == published) {
      name->attributes_due = false;
      name->has_attributes = lines[short_name].has_value();
      name->published = ledger_.folder_of(change.path).published = WallClock::now();
      ledger_.rows.record(*name);
    }
  }
  order_.finish(change, {});
  return {};
}

/// A file that has lost its name stays readable while it is open, so it gets a copy of what is about to go.
void Uploader::rescue_orphans(Lock& lock, const OverlayEntry& name) {
  const std::string key = key_for(name.path, name.stored.kind);
  std::vector<std::shared_ptr<OverlayFile>> files;
  std::ranges::copy_if(ledger_.orphans, std::back_inserter(files), [&](const auto& file) {
    return file->inode != 0 && file->content.base.key == key && file->content.base.size <= kMaxRescuedBytes &&
           file->changes.empty();
  });
  for (const std::shared_ptr<OverlayFile>& file : files) {
    ledger_.collect(file);
    const Object base = file->content.base;
    if (!ledger_.orphans.contains(file) || base.size == 0) {
      continue;
    }
    const auto staged = unlocked(lock, [&] { return copy_of(base, ledger_, senders_.stopping()); });
    if (staged && ledger_.orphans.contains(file) && file->content.base.id() == base.id()) {
      WriteLayer& layer =
          *file->content.layers.insert(file->content.layers.begin(), {.size = base.size, .staged = *staged});
      layer.add(0, {.length = base.size, .staged = *staged});
      file->content.base = {};
      ledger_.rows.record_with_layers(*file);
      std::ignore = ledger_.save();
    }
  }
}

void Uploader::note_published(OverlayEntry& name, SourceObject stored, const OverlayFile* file) {
  name.stored = std::move(stored);
  name.published = ledger_.folder_of(name.path).published = WallClock::now();
  ledger_.view.catalog().record_write(parent_prefix(name.path));
  if (ChangeListener* listener = ledger_.view.cache().cluster()) {
    listener->on_change(ledger_.view.origin(), name.path);
  }
  name.attributes_due = !ledger_.view.source().writer().stores_attributes() &&
                        (name.attributes_due || name.has_attributes ||
                         (file != nullptr && needs_stored_attributes(file->kind, file->mode)));
  ledger_.rows.record(name);
  if (name.attributes_due) {
    const std::string path = attributes_path_for(name.path);
    if (const OverlayEntry& hidden = ledger_.entry_at(path);
        hidden.lane.empty() || hidden.lane.back()->running) {
      order_.add({.action = ChangeAction::put_attributes, .path = path});
    }
  }
}

void Uploader::rebase(OverlayFile& file, std::uint64_t generation, Object object) {
  std::erase_if(file.content.layers, [&](const WriteLayer& layer) {
    if (layer.generation <= generation) {
      ledger_.rows.record_removal(file, layer);
    }
    return layer.generation <= generation;
  });
  file.content.base = std::move(object);
  ledger_.rows.record(file);
}

/// The file goes on under its other name, so that a writer who has it open leaves one copy and not many.
void Uploader::divert(Change& change, const PutResult& result) {
  const std::shared_ptr<OverlayFile> file = change.file;
  const std::string notice = format_text("{} was changed by someone else. The version written here is {}",
                                         printable(change.path), printable(result.path));
  ledger_.tell_user(notice);
  order_.finish(change, fail(ErrorKind::stale, "{}", notice));

  OverlayEntry& beside = ledger_.entry_at(result.path);
  if (file->path != change.path) {
    note_published(beside, {.exists = true, .kind = file->kind, .version = result.version}, nullptr);
    return;
  }
  bool has_more = false;
  for (Change* later : auto(file->changes)) {
    if (later->action == ChangeAction::put && later->path == change.path) {
      order_.finish(*later, fail(ErrorKind::stale, "{}", notice));
      has_more = true;
    }
  }
  ledger_.place(beside, file);
  note_published(beside, {.exists = true, .kind = file->kind, .version = result.version}, file.get());
  if (has_more) {
    order_.put(file, Ordering::leads);
  }
  ledger_.withdraw(ledger_.entry_at(change.path));
}

/// The file can never be whole again, so it takes no more writes.
void Uploader::note_salvage(Change& change, const PutResult& result) {
  const std::shared_ptr<OverlayFile> file = change.file;
  const std::string notice = format_text(
      "{} was replaced or deleted by someone else, and the version that was changed here is not cached. {}",
      printable(change.path),
      result.path.empty() ? "Its new size is not kept"
                          : format_text("Each run of bytes that was written here is in {}, under its offset",
                                        printable(result.path + '*')));
  ledger_.tell_user(notice);
  order_.finish(change, fail(ErrorKind::stale, "{}", notice));
  view_->cache().listings().expire(view_->origin(), parent_prefix(change.path), ListingCache::Scope::folder);
  file->veto = CommitVeto::base_gone;
  ledger_.rows.record(*file);
  if (!file->path.empty() && !std::ranges::contains(file->changes, ChangeAction::put, &Change::action)) {
    ledger_.strand(file);
  }
}

void Uploader::note_failure(Change& change, const Error& error) {
  // Where there are two sets of credentials, each attempt tries the mount's and then the newer ones.
  const bool switches =
      change.newer_view && (error.kind == ErrorKind::denied || error.kind == ErrorKind::expired);
  change.uses_newer_view = change.uses_newer_view != switches;
  if (error.kind == ErrorKind::cancelled || (switches && change.uses_newer_view)) {
    change.running = false;
    change.uncertain = change.uncertain || !switches;
    ledger_.work.notify_one();
    ledger_.progress.notify_all();
    return;
  }
  // By default nobody runs `sync`, so what holds no bytes must not hold up the writes that follow it.
  const bool holds_bytes =
      change.action == ChangeAction::put &&
      change.file->content.snapshot(change.generation).reads_from(ContentSpan::Backing::staged);
  if (ledger_.options.write_back || change.waiters > 0 || holds_bytes || is_outage(error) ||
      change.action != ChangeAction::put || change.file->changes.size() > 1) {
    order_.note_failure(change, error);
    return;
  }
  ledger_.tell_user(format_text("cannot send {}: {}", printable(change.path), error.message));
  order_.give_up(change, error);
  if (change.file->path == change.path) {
    ledger_.strand(change.file);
  }
}

}  // namespace feedline::writing
