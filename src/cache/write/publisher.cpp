#include "cache/write/publisher.h"

#include "base/hash.h"
#include "base/packing.h"
#include "cache/write/keep.h"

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

Result<std::shared_ptr<Blob>> copy_of(const Object& object, Ledger& ledger, const Cancel& cancel) {
  const Space::Room room = ledger.view.cache().store().reserve(object.size, {.even_busy = true});
  if (!room) {
    return fail(ErrorKind::no_space, "the cache is full");
  }
  std::shared_ptr<Blob> blob = FL_TRY(ledger.staging.create(Staging::Use::bytes));
  const Blob::Open file = FL_TRY(blob->open());
  std::string bytes;
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    bytes.resize(object.bytes_in(chunk));
    FL_TRY(ledger.view.read(object, chunk * kChunkBytes, bytes, cancel));
    FL_TRY(blob->write(*file, chunk * kChunkBytes, bytes));
  }
  return blob;
}

}  // namespace

Publisher::Publisher(Ledger& ledger, std::shared_ptr<View> view, Order& order, Uploads& uploads)
    : ledger_(ledger),
      view_(std::move(view)),
      order_(order),
      uploads_(uploads),
      senders_([] { return kMaxSenders; }),
      dispatcher_([this] { dispatch(); }) {}

void Publisher::stop() {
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

void Publisher::dispatch() {
  for (Lock lock(ledger_.mutex); !senders_.stopping()();) {
    Instant next = SteadyClock::now() + kLongestSleep;
    const std::size_t window = std::min(ledger_.view.source().health().window(), kMaxSenders);
    for (const std::shared_ptr<Change>& change : order_.start(window - std::min(window, running_), next)) {
      change->interruption = std::stop_source();
      if (senders_.try_submit(Priority::declared, 1, [this, change] { send(change); })) {
        ++running_;
      } else {
        change->running = false;
      }
    }
    ledger_.work.wait_until(lock, next);
  }
}

void Publisher::send(const std::shared_ptr<Change>& change) {
  std::atomic<unsigned>& senders = ledger_.view.cache().counters().senders;
  ++senders;
  if (ledger_.options.write_back) {
    wake_without_preempting();
  }
  Lock lock(ledger_.mutex);
  const std::shared_ptr<View> newer_view = change->newer_view;
  Delivery delivery(change->uses_newer_view ? newer_view : view_, uploads_,
                    [stopping = senders_.stopping(), interruption = change->interruption.get_token()] {
                      return interruption.stop_requested() || stopping();
                    });
  // A power cut must not bring back a change that a later one of the same name has overtaken.
  Result<> outcome = ledger_.name_at(change->path).published == WallTime()
                         ? Result<>()
                         : unlocked(lock, [&] { return ledger_.journal.sync(); });
  if (!outcome) {
    outcome.error().kind =
        ErrorKind::unavailable;  // The source has refused nothing, so the change keeps its place.
  } else if (change->action == Action::put) {
    outcome = put(lock, *change, delivery);
  } else {
    outcome = change->action == Action::put_attributes ? put_attributes(lock, *change, delivery)
                                                       : remove(lock, *change, delivery);
  }
  if (!outcome) {
    note_failure(*change, outcome.error());
  } else if (const Name* hidden =
                 newer_view ? ledger_.find_name(attributes_path_for(change->path)) : nullptr) {
    // The mode and the time that follow it need the same credentials.
    std::ranges::for_each(hidden->lane, [&](Change* next) { next->newer_view = newer_view; });
  }
  ledger_.collect(change->file);
  std::ignore = ledger_.save();
  --running_;
  --senders;
  order_.note_room();
}

Result<> Publisher::put(Lock& lock, Change& change, Delivery& delivery) {
  File& file = *change.file;
  const bool keeps_time = file.kind != Kind::folder || (file.mode & kTimeGiven) != 0;
  Parcel parcel{.path = change.path,
                .kind = file.kind,
                .plan = file.content.plan(change.generation),
                .stored = ledger_.name_at(change.path).stored,
                .mode = file.mode,
                .modified = keeps_time ? file.modified : WallTime(),
                .attempt = hash64(pack(file.id, change.serial)),
                .upload = std::move(change.upload),
                .was_sent = change.was_sent};
  rescue_orphans(lock, ledger_.name_at(change.path));
  Result<Receipt> delivered = unlocked(lock, [&] { return delivery.put(parcel); });
  change.was_sent = parcel.was_sent || (!delivered && delivered.error().kind != ErrorKind::denied);
  Receipt receipt = FL_TRY(std::move(delivered));
  if (file.kind == Kind::folder) {
    receipt.version.clear();
  }

  if (receipt.fate == Receipt::Fate::vanished) {
    const std::string notice = format_text(
        "{} was changed or deleted by someone else before it could be {}", printable(parcel.plan.base.key),
        parcel.plan.base.key == change.path ? "given its mode and time"
                                            : "moved to " + printable(change.path));
    ledger_.tell_user(notice);
    order_.finish(change, fail(ErrorKind::stale, "{}", notice));
    if (file.path == change.path && file.changes.size() <= 1 && file.content.layers.empty() &&
        file.handles.empty()) {
      ledger_.withdraw(ledger_.name_at(change.path));
    }
    return {};
  }
  if (receipt.fate == Receipt::Fate::salvaged) {
    note_salvage(change, receipt);
    return {};
  }

  const Object object{.origin = ledger_.view.origin(),
                      .key = key_for(receipt.path, file.kind),
                      .version = receipt.version,
                      .size = parcel.plan.size};
  rebase(file, change.generation, object);
  if (receipt.fate == Receipt::Fate::placed) {
    note_published(ledger_.name_at(change.path),
                   {.exists = true, .kind = file.kind, .version = receipt.version}, &file);
    order_.finish(change, {});
  } else {
    divert(change, receipt);
  }
  std::ignore = ledger_.save();

  if (receipt.is_verified && ledger_.files.contains(file.id)) {
    file.arriving = true;
    lock.unlock();
    keep_in_cache(ledger_.view, parcel.plan, object, senders_.stopping());
    parcel = {};
    if (!object.is_small()) {
      ledger_.collect_garbage();  // While its blob has a link here too, evicting it would free nothing.
    }
    lock.lock();
    file.arriving = false;
    ledger_.progress.notify_all();
  }
  return {};
}

Result<> Publisher::remove(Lock& lock, Change& change, Delivery& delivery) {
  const Stored stored = ledger_.name_at(change.path).stored;
  rescue_orphans(lock, ledger_.name_at(change.path));
  if (change.action == Action::remove_folder) {
    FL_TRY(unlocked(lock, [&] { return delivery.remove_folder(change.path); }));
  } else if (!FL_TRY(unlocked(lock, [&] { return delivery.remove(change.path, stored); }))) {
    ledger_.tell_user(
        format_text("{} was changed by someone else, so it was not deleted", printable(change.path)));
  }
  note_published(ledger_.name_at(change.path), {}, nullptr);
  order_.finish(change, {});
  return {};
}

Result<> Publisher::put_attributes(Lock& lock, Change& change, Delivery& delivery) {
  const std::string prefix(parent_prefix(change.path));
  std::map<std::string, std::optional<Attributes>> lines;
  std::map<std::string, WallTime> seen;
  for (const auto& [place, name] : ledger_.folder_of(change.path).names) {
    if (name.attributes_due) {
      seen[place.second] = name.published;
      std::optional<Attributes>& line = lines[place.second];
      if (name.file && name.stored.exists && is_unusual(name.file->kind, name.file->mode)) {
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
    if (Name* name = ledger_.find_name(prefix + short_name);
        name != nullptr && name->published == published) {
      name->attributes_due = false;
      name->has_attributes = lines[short_name].has_value();
      name->published = ledger_.folder_of(change.path).published = WallClock::now();
      ledger_.rows.note(*name);
    }
  }
  order_.finish(change, {});
  return {};
}

/// A file that has lost its name stays readable while it is open, so it gets a copy of what is about to go.
void Publisher::rescue_orphans(Lock& lock, const Name& name) {
  const std::string key = key_for(name.path, name.stored.kind);
  std::vector<std::shared_ptr<File>> files;
  std::ranges::copy_if(ledger_.orphans, std::back_inserter(files), [&](const auto& file) {
    return file->inode != 0 && file->content.base.key == key && file->content.base.size <= kMaxRescuedBytes &&
           file->changes.empty();
  });
  for (const std::shared_ptr<File>& file : files) {
    ledger_.collect(file);
    const Object base = file->content.base;
    if (!ledger_.orphans.contains(file) || base.size == 0) {
      continue;
    }
    const auto blob = unlocked(lock, [&] { return copy_of(base, ledger_, senders_.stopping()); });
    if (blob && ledger_.orphans.contains(file) && file->content.base.id() == base.id()) {
      Layer& layer =
          *file->content.layers.insert(file->content.layers.begin(), {.size = base.size, .blob = *blob});
      layer.add(0, {.length = base.size, .blob = *blob});
      file->content.base = {};
      ledger_.rows.note_whole(*file);
      std::ignore = ledger_.save();
    }
  }
}

void Publisher::note_published(Name& name, Stored stored, const File* file) {
  name.stored = std::move(stored);
  name.published = ledger_.folder_of(name.path).published = WallClock::now();
  ledger_.view.catalog().note_write(parent_prefix(name.path));
  if (ChangeListener* listener = ledger_.view.cache().cluster()) {
    listener->on_change(ledger_.view.origin(), name.path);
  }
  name.attributes_due =
      !ledger_.view.source().writer().keeps_attributes() &&
      (name.attributes_due || name.has_attributes || (file != nullptr && is_unusual(file->kind, file->mode)));
  ledger_.rows.note(name);
  if (name.attributes_due) {
    const std::string path = attributes_path_for(name.path);
    if (const Name& hidden = ledger_.name_at(path); hidden.lane.empty() || hidden.lane.back()->running) {
      order_.add({.action = Action::put_attributes, .path = path});
    }
  }
}

void Publisher::rebase(File& file, std::uint64_t generation, Object object) {
  std::erase_if(file.content.layers, [&](const Layer& layer) {
    if (layer.generation <= generation) {
      ledger_.rows.drop(file, layer);
    }
    return layer.generation <= generation;
  });
  file.content.base = std::move(object);
  ledger_.rows.note(file);
}

/// The file goes on under its other name, so that a writer who has it open leaves one copy and not many.
void Publisher::divert(Change& change, const Receipt& receipt) {
  const std::shared_ptr<File> file = change.file;
  const std::string notice = format_text("{} was changed by someone else. The version written here is {}",
                                         printable(change.path), printable(receipt.path));
  ledger_.tell_user(notice);
  order_.finish(change, fail(ErrorKind::stale, "{}", notice));

  Name& beside = ledger_.name_at(receipt.path);
  if (file->path != change.path) {
    note_published(beside, {.exists = true, .kind = file->kind, .version = receipt.version}, nullptr);
    return;
  }
  bool has_more = false;
  for (Change* later : auto(file->changes)) {
    if (later->action == Action::put && later->path == change.path) {
      order_.finish(*later, fail(ErrorKind::stale, "{}", notice));
      has_more = true;
    }
  }
  ledger_.place(beside, file);
  note_published(beside, {.exists = true, .kind = file->kind, .version = receipt.version}, file.get());
  if (has_more) {
    order_.put(file, Rank::leads);
  }
  ledger_.withdraw(ledger_.name_at(change.path));
}

/// The file can never be whole again, so it takes no more writes.
void Publisher::note_salvage(Change& change, const Receipt& receipt) {
  const std::shared_ptr<File> file = change.file;
  const std::string notice = format_text(
      "{} was replaced or deleted by someone else, and the version that was changed here is not cached. {}",
      printable(change.path),
      receipt.path.empty() ? "Its new size is not kept"
                           : format_text("Each run of bytes that was written here is in {}, under its offset",
                                         printable(receipt.path + '*')));
  ledger_.tell_user(notice);
  order_.finish(change, fail(ErrorKind::stale, "{}", notice));
  view_->cache().listings().expire(view_->origin(), parent_prefix(change.path), ListingCache::Reach::folder);
  file->veto = Veto::base_gone;
  ledger_.rows.note(*file);
  if (!file->path.empty() && !std::ranges::contains(file->changes, Action::put, &Change::action)) {
    ledger_.strand(file);
  }
}

void Publisher::note_failure(Change& change, const Error& error) {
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
  const bool holds_bytes = change.action == Action::put &&
                           change.file->content.plan(change.generation).takes_from(Span::From::blob);
  if (ledger_.options.write_back || change.waiters > 0 || holds_bytes || is_outage(error) ||
      change.action != Action::put || change.file->changes.size() > 1) {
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
