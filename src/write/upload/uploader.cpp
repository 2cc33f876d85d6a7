#include "write/upload/uploader.h"

#include "base/packing.h"
#include "crypto/hash.h"
#include "write/upload/cache_after_upload.h"
#include "write/upload/staging_space.h"

namespace feedline::writing {
namespace {

/// A deleted file that is still open is downloaded before its object is removed, up to this size.
constexpr std::uint64_t kMaxOrphanCopyBytes = 4 * kGiB;

constexpr Duration kLongestSleep = 1s;

std::string attributes_path_for(std::string_view path) {
  return std::string(parent_prefix(path)).append(kAttributesName);
}

/// A request that waits for its upload commits without flushing the staging file, so a power cut may leave
/// the commit without its bytes. Either that request never returned, or the source has the object.
bool is_lost_in_power_cut(const Change& change, const ContentSnapshot& snapshot) {
  return change.is_recovered && change.ordering == Ordering::ordered && snapshot.is_damaged();
}

}  // namespace

Uploader::Uploader(StateMutex& mutex, StateJournal& journal, StagingArea& staging, Overlay& overlay,
                   UploadQueue& queue, PartUploader& parts, SourceAccessPtr access, DiskCache& disk_cache,
                   CacheCounters& counters, bool write_back, UploadWatcher watcher)
    : mutex_(mutex),
      journal_(journal),
      staging_(staging),
      overlay_(overlay),
      queue_(queue),
      parts_(parts),
      access_(std::move(access)),
      disk_cache_(disk_cache),
      counters_(counters),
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
    for (const ChangePtr& change : queue_.start(window - std::min(window, running_weight_), next)) {
      if (senders_.spawn([this, change] { send(*change); })) {
        running_weight_ += change->weight;
      } else {
        queue_.requeue(*change);
      }
    }
    mutex_.wait_for_work(next);
  }
}

void Uploader::send(const Change& change) {
  ++counters_.active_uploads;
  const StateLock lock(mutex_);
  const unsigned weight = change.weight;
  const SourceAccessPtr fallback = change.fallback;
  ConditionalWriter writer(change.uses_fallback ? fallback : access_, parts_, disk_cache_,
                           [this, interruption = change.interruption.get_token()] {
                             return interruption.stop_requested() || is_stopping_;
                           });
  // The request that made the change may not have saved it yet.
  std::ignore = journal_.save();
  // A power cut must not bring back a change that a later one of the same path has overtaken.
  Result<> outcome = overlay_.entry_at(change.path).uploaded_at == WallTime() ? Result<>() : journal_.sync();
  if (!outcome) {
    // The source has refused nothing, so the change stays in order.
    outcome.error().kind = ErrorKind::unavailable;
  } else if (change.is_put()) {
    outcome = put(change, writer);
  } else {
    outcome = change.action == ChangeAction::put_attributes ? put_attributes(change, writer)
                                                            : remove(change, writer);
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
  running_weight_ -= weight;
  queue_.notify_if_waiting();
  std::ignore = journal_.save();
  --counters_.active_uploads;
}

Result<> Uploader::put(const Change& change, ConditionalWriter& writer) {
  const OverlayFile& file = *change.file;
  const bool sends_time = file.kind != EntryKind::folder || (file.mode & kTimeGiven) != 0;
  PutRequest request{.path = change.path,
                     .kind = file.kind,
                     .snapshot = file.content.snapshot(change.generation),
                     .expected = overlay_.entry_at(change.path).in_source,
                     .mode = file.mode,
                     .modified = sends_time ? file.modified : WallTime(),
                     .write_id = hash64(pack(file.id, change.serial)),
                     .upload = std::move(change.upload),
                     .was_sent = change.was_sent()};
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
  if (result.is_verified && overlay_.contains(file)) {
    move_to_cache(file, object, std::move(request));
  }
  return {};
}

void Uploader::move_to_cache(const OverlayFile& file, const Object& object, PutRequest request) {
  auto uploaded = std::make_shared<const ContentSnapshot>(std::move(request.snapshot));
  overlay_.set_being_cached(file, uploaded);
  std::ignore = journal_.save();
  mutex_.unlocked(
      [&] { cache_after_upload(disk_cache_, *access_, *uploaded, request.checksums, object, stopping_); });
  overlay_.set_being_cached(file, nullptr);
  mutex_.notify_progress();
  if (!object.is_small()) {
    mutex_.unlocked([&] {
      uploaded.reset();
      journal_.collect_garbage();  // While the staging file has a link too, evicting it would free nothing.
    });
  }
}

Result<> Uploader::remove(const Change& change, ConditionalWriter& writer) {
  const SourceObject expected = overlay_.entry_at(change.path).in_source;
  copy_for_orphans(key_for(change.path, expected.kind));
  if (change.action == ChangeAction::remove_folder) {
    FL_TRY(mutex_.unlocked([&] { return writer.remove_folder(change.path); }));
  } else if (!FL_TRY(mutex_.unlocked([&] { return writer.remove(change.path, expected); }))) {
    journal_.add_notice(
        format_text("{} was changed by someone else, so it was not deleted", printable(change.path)));
  }
  on_uploaded(overlay_.entry_at(change.path), {}, nullptr);
  queue_.finish(change);
  return {};
}

Result<> Uploader::put_attributes(const Change& change, ConditionalWriter& writer) {
  const std::string prefix(parent_prefix(change.path));
  std::map<std::string, std::optional<EntryAttributes>> lines;
  std::map<std::string, WallTime> seen;
  for (const auto& [key, entry] : overlay_.find_folder(prefix)->entries) {
    if (entry.attributes_due) {
      seen[key.second] = entry.uploaded_at;
      std::optional<EntryAttributes>& line = lines[key.second];
      if (entry.file && entry.in_source.exists &&
          needs_stored_attributes(entry.file->kind, entry.file->mode)) {
        line = {
            .version = entry.in_source.version, .mode = entry.file->mode, .modified = entry.file->modified};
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

/// An orphan stays readable while it is open, so it gets a local copy of the object that is about to go.
void Uploader::copy_for_orphans(const std::string& key) {
  std::vector<FilePtr> files;
  std::ranges::copy_if(overlay_.orphans(), std::back_inserter(files), [&](const FilePtr& file) {
    return file->inode != 0 && file->content.base.key == key &&
           file->content.base.size <= kMaxOrphanCopyBytes && file->changes.empty();
  });
  for (const FilePtr& file : files) {
    overlay_.drop_if_unused(file);
    const Object base = file->content.base;
    if (!overlay_.orphans().contains(file) || base.size == 0) {
      continue;
    }
    const auto copy = mutex_.unlocked([&] { return copy_to_staging(base); });
    if (copy && overlay_.orphans().contains(file) && file->content.base.id() == base.id()) {
      overlay_.replace_base(*file, *copy);
      std::ignore = journal_.save();
    }
  }
}

Result<std::shared_ptr<StagingFile>> Uploader::copy_to_staging(const Object& object) {
  const DiskSpace::ReservationPtr reservation = disk_cache_.reserve(object.size, {.may_evict_active = true});
  if (!reservation && !may_stage_unreserved(disk_cache_, object.size)) {
    return fail(ErrorKind::no_space, "the cache is full");
  }
  std::shared_ptr<StagingFile> staged = FL_TRY(staging_.create(StagingArea::Purpose::bytes));
  const StagingFile::SharedFd fd = FL_TRY(staged->open());
  std::string bytes;
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    bytes.resize(object.bytes_in(chunk));
    FL_TRY(access_->read(object, chunk * kChunkBytes, bytes, stopping_));
    FL_TRY(staged->write(*fd, chunk * kChunkBytes, bytes));
  }
  return staged;
}

void Uploader::on_uploaded(const OverlayEntry& entry, SourceObject stored, const OverlayFile* file) {
  const bool attributes_due = !access_->source.writer().stores_attributes() &&
                              (entry.attributes_due || entry.has_attributes ||
                               (file != nullptr && needs_stored_attributes(file->kind, file->mode)));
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
