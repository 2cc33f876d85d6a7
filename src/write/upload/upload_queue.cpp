#include "write/upload/upload_queue.h"

#include <ranges>

#include "base/log.h"
#include "crypto/hash.h"

namespace feedline::writing {
namespace {

/// A change isn't held back once so many have come after it, since a bulk copy is then under way.
constexpr std::uint64_t kMaxHeld = 256;

/// Bounds the work of finding what may start, and of finding the last wave.
constexpr std::size_t kMaxScanned = 1024;
constexpr std::size_t kMaxLookBack = 64;

/// One object serves a whole folder, so it pays to gather its changes.
constexpr Duration kAttributesHold = 1s;

constexpr Duration kFirstPause = 1s;
constexpr unsigned kMaxDoublings = 6;

/// However many changes have failed, they are tried again at about this interval between them.
constexpr Duration kRetrySpacing = 10ms;

/// Finding what is blocked goes through all changes, so it may take only this share of the time.
constexpr int kSearchShare = 10;

/// With so much sent, a copy within the source is faster than sending it again under another name.
constexpr std::size_t kPartsWorthKeeping = 8;

/// Fewer letters from a to f are taken for a word.
constexpr std::size_t kMinHashLength = 8;

bool is_untouched(const Change& change) {
  return change.action == ChangeAction::put && !change.running && !change.uncertain && change.waiters == 0 &&
         change.file->changes.back() == &change;
}

}  // namespace

std::uint64_t shape_of(std::string_view path, bool is_empty) {
  std::string shape;
  while (!path.empty()) {
    const std::string_view run =
        path.substr(0, std::max<std::size_t>(path.find_first_not_of("0123456789abcdef"), 1));
    const bool is_number =
        run.size() >= kMinHashLength || run.find_first_of("0123456789") != std::string_view::npos;
    shape += is_number ? std::string_view("\0", 1) : run;
    path.remove_prefix(run.size());
  }
  return hash64(shape, is_empty ? 1 : 0);
}

UploadQueue::UploadQueue(Overlay& ledger) : ledger_(ledger) {
  for (const auto& [serial, change] : ledger_.changes) {
    last_serial_ = serial;
    last_wave_ = std::max(last_wave_, change->wave);
    enqueue(*change);
  }
}

std::shared_ptr<Change> UploadQueue::add(Change change) {
  change.serial = ++last_serial_;
  change.due =
      SteadyClock::now() +
      (change.action == ChangeAction::put_attributes ? kAttributesHold : ledger_.options.upload_delay);
  if (change.rank != Ordering::free) {
    const Change* last = last_in_order();
    change.wave = last != nullptr && last->shape == change.shape ? last->wave : ++last_wave_;
  }
  const auto added = ledger_.changes[last_serial_] = std::make_shared<Change>(std::move(change));
  ledger_.entry_at(added->path).lane.push_back(added.get());
  ledger_.folder_of(added->path).serials.insert(added->serial);
  if (added->file) {
    added->file->changes.push_back(added.get());
  }
  enqueue(*added);
  ledger_.rows.record(*added);
  // A burst pushes the oldest out of their hold, in batches.
  if (added->due < next_look_ || added->serial % (kMaxHeld / 8) == 0) {
    ledger_.work.notify_one();
  }
  return added;
}

std::shared_ptr<Change> UploadQueue::put(const std::shared_ptr<OverlayFile>& file, Ordering rank) {
  const std::uint64_t shape = shape_of(file->path, file->content.size(file->committed) == 0);
  UploadHandle upload = file->is_dirty() ? nullptr : std::move(file->upload);
  file->stranded = false;
  if (Change* last = file->changes.empty() ? nullptr : file->changes.back();
      last != nullptr && is_untouched(*last) && last->path == file->path && !last->upload &&
      last->rank == rank) {
    if (const Change* newest = last_in_order();
        newest != nullptr && newest->wave == last->wave && newest->shape == shape) {
      last->generation = file->committed;
      last->upload = std::move(upload);
      ledger_.rows.record(*last);
      return ledger_.changes.at(last->serial);
    }
  }
  return add({.action = ChangeAction::put,
              .path = file->path,
              .file = file,
              .generation = file->committed,
              .rank = rank,
              .shape = shape,
              .upload = std::move(upload)});
}

void UploadQueue::call_off(OverlayEntry& name, Reason reason) {
  while (!name.lane.empty() && is_untouched(*name.lane.back()) && name.lane.back()->file == name.file) {
    Change& change = *name.lane.back();
    // A later wave must not find an older version under this name, or nothing where something is to stay.
    const Change* newest = last_in_order();
    const bool is_relied_on = (name.stored.exists || reason == Reason::replaced) &&
                              change.rank == Ordering::leads && newest != nullptr &&
                              newest->wave != change.wave;
    const bool is_worth_keeping =
        reason == Reason::moved && change.upload && change.upload->parts.size() > kPartsWorthKeeping;
    if (!change.failure && (is_relied_on || is_worth_keeping)) {
      return;
    }
    finish(change, {});
  }
}

Changes UploadQueue::start(std::size_t count, Instant& next) {
  Changes started;
  const Instant now = SteadyClock::now();
  if (must_find_blocked_ && next_search_ <= now) {
    find_blocked();
  }
  while (!retries_.empty() && retries_.begin()->first <= now) {
    end_pause(*ledger_.changes.at(retries_.begin()->second));
  }
  next = must_find_blocked_ ? std::min(next, next_search_) : next;
  next = retries_.empty() ? next : std::min(next, retries_.begin()->first);

  has_waiting_ = queue_.size() > kMaxScanned;
  for (const auto& [serial, change] : queue_ | std::views::take(kMaxScanned)) {
    if (change->running) {
      continue;
    }
    if (!is_due(*change, now)) {
      next = std::min(next, change->due);
      if (change->action != ChangeAction::put_attributes) {
        break;  // Those after it are held for longer.
      }
    } else if (started.size() == count || !is_free_to_start(*change)) {
      has_waiting_ = true;
    } else {
      change->running = true;
      started.push_back(ledger_.changes.at(serial));
    }
  }
  next_look_ = next;
  return started;
}

void UploadQueue::note_room() {
  if (has_waiting_) {
    ledger_.work.notify_one();
  }
}

void UploadQueue::finish(Change& change, Result<> outcome) {
  change.outcome = std::move(outcome);
  remove(change);
}

void UploadQueue::give_up(Change& change, const Error& error) {
  change.given_up = true;
  finish(change, std::unexpected(error));
}

void UploadQueue::note_failure(Change& change, Error error) {
  log::warning("cannot send {}: {}", printable(change.path), error.message);
  change.running = false;
  change.uncertain = error.kind != ErrorKind::denied;
  // In an outage all changes fail alike, and they keep their order. One that has a waiter is about to be
  // given up.
  if (!change.refused && !is_outage(error) && change.waiters == 0) {
    change.refused = must_find_blocked_ = true;
  }
  change.failure = std::move(error);
  change.due = SteadyClock::now() + std::max(kFirstPause * (1U << std::min(change.failures++, kMaxDoublings)),
                                             kRetrySpacing * std::ssize(failed_));
  queue_.erase(change.serial);
  failed_.insert(change.serial);
  retries_.emplace(change.due, change.serial);
  ledger_.work.notify_one();
  ledger_.progress.notify_all();
}

std::uint64_t UploadQueue::hurry(bool all) {
  while (!failed_.empty()) {
    end_pause(*ledger_.changes.at(*failed_.begin()));
  }
  if (all) {
    for (const auto& [serial, change] : ledger_.changes) {
      change->due = {};
    }
  }
  ledger_.work.notify_one();
  return urgent_until_ = last_serial_;
}

Result<> UploadQueue::await(Lock& lock, const Changes& changes, const Cancel& cancel) {
  std::ranges::for_each(changes, [](const auto& change) { ++change->waiters; });
  hurry(false);
  auto next = changes.begin();
  std::optional<Error> failure;
  const bool ended = wait_for(ledger_.progress, lock, cancel, [&] {
    next = std::find_if(next, changes.end(), [](const auto& change) { return !change->outcome; });
    const Change* failed = next == changes.end() ? nullptr : failure_before(**next);
    if (failed != nullptr) {
      failure = failed == next->get()
                    ? *failed->failure
                    : with_context(printable(failed->path) + " has to be sent first")(*failed->failure);
    }
    return next == changes.end() || failure;
  });
  if (failure) {
    std::ranges::for_each(changes, [](const auto& change) { change->withheld = true; });
    ledger_.progress.wait(lock, [&] {
      return std::ranges::none_of(changes, [](const auto& change) { return change->running; });
    });
  }
  Result<> outcome = ended ? Result<>() : cancelled();
  for (const std::shared_ptr<Change>& change : changes) {
    --change->waiters;
    if (failure && !change->outcome) {
      give_up(*change, *failure);
    }
    outcome = outcome ? change->outcome.value_or(outcome) : outcome;
  }
  return outcome;
}

bool UploadQueue::can_move(std::uint64_t serial) const {
  return must_find_blocked_ ||
         std::ranges::any_of(queue_ | std::views::values | std::views::take(kMaxScanned),
                             [&](const Change* change) {
                               return change->serial <= serial &&
                                      (change->running || (change->file && change->file->arriving) ||
                                       is_free_to_start(*change));
                             });
}

const Change* UploadQueue::last_in_order() const {
  for (const auto& [serial, change] :
       ledger_.changes | std::views::reverse | std::views::take(kMaxLookBack)) {
    if (change->rank != Ordering::free) {
      return change.get();
    }
  }
  return nullptr;
}

bool UploadQueue::is_free_to_start(const Change& change) const {
  if (change.withheld ||
      (change.rank != Ordering::free && !leaders_.empty() && leaders_.begin()->first < change.wave)) {
    return false;
  }
  if (change.file && (change.file->changes.front() != &change || change.file->arriving)) {
    return false;
  }
  if (const OverlayFolder* beneath =
          change.action == ChangeAction::remove_folder ? ledger_.find_folder(change.path + '/') : nullptr;
      beneath != nullptr && !beneath->serials.empty() && *beneath->serials.begin() < change.serial) {
    return false;
  }
  return ledger_.find_entry(change.path)->lane.front() == &change;
}

bool UploadQueue::is_due(const Change& change, Instant now) const {
  if (change.due <= now) {
    return true;
  }
  return change.action != ChangeAction::put_attributes &&
         (change.serial <= urgent_until_ || change.serial + kMaxHeld < last_serial_);
}

/// The change itself if it has failed, or else a failed one that it has to wait for.
const Change* UploadQueue::failure_before(const Change& change) const {
  if (failed_.contains(change.serial)) {
    return &change;
  }
  if (failed_.empty() || *failed_.begin() > change.serial || can_move(change.serial)) {
    return nullptr;
  }
  return ledger_.changes.at(failed_.contains(change.blocked_by) ? change.blocked_by : *failed_.begin()).get();
}

void UploadQueue::remove(Change& change) {
  const std::shared_ptr<Change> kept = ledger_.changes.extract(change.serial).mapped();
  change.running = false;
  change.upload.reset();
  change.newer_view.reset();
  end_pause(change);
  queue_.erase(change.serial);
  set_holds_wave(change, false);
  if (change.refused || change.blocked_by != 0) {
    must_find_blocked_ = true;
    ledger_.work.notify_one();
  }
  std::erase(ledger_.entry_at(change.path).lane, &change);
  ledger_.folder_of(change.path).serials.erase(change.serial);
  if (change.file) {
    std::erase(change.file->changes, &change);
  }
  ledger_.rows.record_removal(change);
  note_room();
  ledger_.progress.notify_all();
}

/// Changes come here in the order of their serials.
void UploadQueue::enqueue(Change& change) {
  const bool has_begun = change.running || change.failure;
  change.blocked_by =
      has_begun ? 0 : dependencies_.blocker_of(change, ledger_.entry_at(change.path).stored.exists);
  const bool is_stuck = change.refused || change.blocked_by != 0;
  if (is_stuck) {
    dependencies_.add(change);
  }
  set_holds_wave(change, change.rank == Ordering::leads && !is_stuck);
  if (change.blocked_by != 0 || failed_.contains(change.serial)) {
    queue_.erase(change.serial);
  } else {
    queue_.emplace(change.serial, &change);
  }
}

/// Until it runs, a newly refused change still holds its wave, and what was blocked stays so. So it may be
/// late.
void UploadQueue::find_blocked() {
  const Instant start = SteadyClock::now();
  dependencies_ = {};
  for (const auto& [serial, change] : ledger_.changes) {
    enqueue(*change);
  }
  must_find_blocked_ = false;
  next_search_ = start + (kSearchShare * (SteadyClock::now() - start));
  ledger_.progress.notify_all();
}

void UploadQueue::set_holds_wave(Change& change, bool holds) {
  if (std::exchange(change.holds_wave, holds) == holds) {
    return;
  }
  if (holds) {
    ++leaders_[change.wave];
  } else if (--leaders_[change.wave] == 0) {
    leaders_.erase(change.wave);
  }
}

void UploadQueue::end_pause(Change& change) {
  if (failed_.erase(change.serial) > 0) {
    retries_.erase({std::exchange(change.due, {}), change.serial});
    queue_.emplace(change.serial, &change);
  }
}

}  // namespace feedline::writing
