#include "write/upload/upload_queue.h"

#include "base/log.h"
#include "crypto/hash.h"
#include "write/upload/part_uploader.h"

namespace feedline::writing {
namespace {

/// A change's upload delay ends once this many changes have come after it, since a bulk copy is then under
/// way.
constexpr std::uint64_t kMaxDelayedChanges = 256;

/// These bound the work of finding the changes that may start, and of finding the last batch.
constexpr std::size_t kMaxScanned = 1024;
constexpr std::size_t kMaxLookBack = 64;

/// One attributes object serves a whole folder, so it pays to gather its changes.
constexpr Duration kAttributesDelay = 1s;

/// An attempt has already gone through the source's own retries, so this backoff begins where that one ends.
constexpr Duration kFirstBackoff = 1s;
constexpr unsigned kMaxDoublings = 6;

/// However many changes have failed, their retries are about this far apart.
constexpr Duration kRetrySpacing = 10ms;

/// Finding the blocked changes goes through all changes, so it may take only one part in this many of the
/// time.
constexpr int kSearchShare = 10;

/// With more parts than this already sent, a copy within the source is faster than sending the file again
/// under another name.
constexpr std::size_t kMaxWastedParts = 12;

/// A shorter run of the letters a to f is taken for a word, and not for a hash.
constexpr std::size_t kMinHashLength = 8;

/// Whether a put can be cancelled, or take in a later commit, without anyone noticing.
bool is_untouched(const Change& change) {
  return change.is_put() && !change.is_running() && change.may_be_cancelled() && change.waiters == 0 &&
         change.file->changes.back() == &change;
}

/// A file that goes in parts counts as one small request, since each part has a weight of its own.
unsigned weight_of(const Change& change) {
  const std::uint64_t bytes = change.is_put() ? change.file->content.size(change.generation) : 0;
  return request_weight(bytes <= PartUploader::kMaxSingleBytes ? bytes : 0);
}

}  // namespace

std::uint64_t pattern_of(std::string_view path, bool is_empty) {
  std::string pattern;
  while (!path.empty()) {
    const std::string_view run =
        path.substr(0, std::max<std::size_t>(path.find_first_not_of("0123456789abcdef"), 1));
    const bool is_number =
        run.size() >= kMinHashLength || run.find_first_of("0123456789") != std::string_view::npos;
    pattern += is_number ? std::string_view("\0", 1) : run;
    path.remove_prefix(run.size());
  }
  return hash64(pattern, is_empty ? 1 : 0);
}

void UploadQueue::recover() {
  for (const auto& [serial, change] : changes_) {
    last_serial_ = serial;
    last_batch_ = std::max(last_batch_, change->batch);
    edit(*change).effect = PutEffect::uncertain;
    edit(*change).is_recovered = true;
    overlay_.attach(*change);
    enqueue(edit(*change));
  }
}

ChangePtr UploadQueue::add(Change change) {
  change.serial = ++last_serial_;
  change.due = clock_.now() +
               (change.action == ChangeAction::put_attributes ? kAttributesDelay : options_.upload_delay);
  if (change.ordering != Ordering::unordered) {
    const Change* last = last_ordered();
    change.batch = last != nullptr && last->pattern == change.pattern ? last->batch : ++last_batch_;
  }
  const auto added = std::make_shared<Change>(std::move(change));
  changes_[added->serial] = added;
  overlay_.attach(*added);
  enqueue(*added);
  journal_.rows().record(*added);
  // A burst ends the delay of the oldest changes, several at a time.
  if (added->due < next_due_ || added->serial % (kMaxDelayedChanges / 8) == 0) {
    mutex_.notify_work();
  }
  return added;
}

ChangePtr UploadQueue::put(const FilePtr& file, Ordering ordering) {
  const std::uint64_t pattern = pattern_of(file->path, file->content.size(file->committed) == 0);
  UploadHandle upload = file->is_dirty() ? nullptr : std::move(file->upload);
  overlay_.retry_commit(*file);
  if (const Change* last = file->changes.empty() ? nullptr : file->changes.back();
      last != nullptr && is_untouched(*last) && last->path == file->path && !last->upload &&
      last->ordering == ordering) {
    if (const Change* newest = last_ordered();
        newest != nullptr && newest->batch == last->batch && newest->pattern == pattern) {
      edit(*last).generation = file->committed;
      last->upload = std::move(upload);
      journal_.rows().record(*last);
      return changes_.at(last->serial);
    }
  }
  ChangePtr added = add_put(file, ordering, pattern);
  added->upload = std::move(upload);
  return added;
}

ChangePtr UploadQueue::add_put(const FilePtr& file, Ordering ordering, std::uint64_t pattern) {
  return add({.path = file->path,
              .file = file,
              .generation = file->committed,
              .ordering = ordering,
              .pattern = pattern});
}

void UploadQueue::cancel_puts(const OverlayEntry& entry, CancelReason reason) {
  while (!entry.changes.empty() && is_untouched(*entry.changes.back()) &&
         entry.changes.back()->file == entry.file) {
    const Change& change = *entry.changes.back();
    // A later batch must not find an older version under this path, or nothing where something is to stay.
    const Change* newest = last_ordered();
    const bool is_relied_on = (entry.in_source.exists || reason == CancelReason::replaced) &&
                              change.ordering == Ordering::barrier && newest != nullptr &&
                              newest->batch != change.batch;
    const bool is_worth_finishing =
        reason == CancelReason::moved && change.upload && change.upload->parts.size() > kMaxWastedParts;
    if (!change.failure && (is_relied_on || is_worth_finishing)) {
      return;
    }
    finish(change);
  }
}

std::uint64_t UploadQueue::hurry(bool with_attributes) {
  while (!backing_off_.empty()) {
    end_backoff(edit(*changes_.at(*backing_off_.begin())));
  }
  if (with_attributes) {
    for (const auto& [serial, change] : changes_) {
      edit(*change).due = {};
    }
  }
  mutex_.notify_work();
  return last_hurried_ = last_serial_;
}

void UploadQueue::hurry_entry(const OverlayEntry& entry) {
  for (const Change* change : entry.changes) {
    edit(*change).due = change->failure ? change->due : Instant();
  }
  mutex_.notify_work();
}

Result<> UploadQueue::save(const Changes& changes) {
  return options_.write_back ? journal_.save()
                             : as_waiter(changes, [&] FL_REQUIRES(kStateLock) { return journal_.save(); });
}

Result<> UploadQueue::acknowledge(const Changes& changes, const Cancel& cancel) {
  FL_TRY(save(changes));
  if (options_.write_back || changes.empty()) {
    return options_.write_back ? journal_.sync(cancel) : Result<>();
  }
  return as_waiter(changes, [&] FL_REQUIRES(kStateLock) -> Result<> {
    // A single change is durable by being in the source. Several must not be left half done by a power cut.
    FL_TRY(changes.size() > 1 ? journal_.sync(cancel) : Result<>());
    FL_TRY(await_upload(changes, cancel));
    // Otherwise the next worker would send the changes again, after the request has returned.
    std::ignore = journal_.save();
    return {};
  });
}

Result<> UploadQueue::as_waiter(const Changes& changes, const std::function<Result<>()>& wait) {
  std::ranges::for_each(changes, [](const ChangePtr& change) { ++edit(*change).waiters; });
  Result<> outcome = wait();
  std::ranges::for_each(changes, [](const ChangePtr& change) { --edit(*change).waiters; });
  return outcome;
}

Result<> UploadQueue::await_upload(const Changes& changes, const Cancel& cancel) {
  hurry(false);
  auto next = changes.begin();
  std::optional<Error> failure;
  const bool has_waited = mutex_.wait_for_progress(cancel, [&] FL_REQUIRES(kStateLock) {
    next = std::ranges::find_if_not(next, changes.end(), &Change::has_ended);
    failure = next == changes.end() ? std::nullopt : failure_holding_up(**next);
    return next == changes.end() || failure;
  });
  if (failure) {
    std::ranges::for_each(changes, [](const ChangePtr& change) { edit(*change).is_suspended = true; });
    if (!mutex_.wait_for_progress(cancel,
                                  [&] { return std::ranges::none_of(changes, &Change::is_running); })) {
      std::ranges::for_each(changes,
                            [&](const ChangePtr& change) FL_REQUIRES(kStateLock) { resume(*change); });
      return cancelled();
    }
  }
  Result<> outcome = has_waited ? Result<>() : cancelled();
  for (const ChangePtr& change : changes) {
    if (failure && !change->has_ended()) {
      give_up(*change, *failure);
    }
    outcome = outcome ? change->outcome : outcome;
  }
  return outcome;
}

Result<> UploadQueue::acknowledge_all(const Cancel& cancel) {
  FL_TRY(acknowledge({}, cancel));
  if (options_.write_back) {
    return {};
  }
  const std::uint64_t last = hurry(true);
  if (!wait_until_stalled(last, cancel)) {
    return cancelled();
  }
  const bool has_failed = has_backoffs() && *backing_off_.begin() <= last;
  return has_failed ? std::unexpected(*changes_.at(*backing_off_.begin())->failure) : Result<>();
}

bool UploadQueue::wait_until_stalled(std::uint64_t serial, const Cancel& cancel) {
  return mutex_.wait_for_progress(cancel, [&] FL_REQUIRES(kStateLock) { return !can_progress(serial); });
}

void UploadQueue::suspend(const Change& change) {
  edit(change).is_suspended = true;
  edit(change).interruption.request_stop();
}

void UploadQueue::resume(const Change& change) {
  edit(change).is_suspended = false;
  mutex_.notify_work();
}

Changes UploadQueue::start(unsigned room, Instant& next) {
  Changes started;
  const Instant now = clock_.now();
  if (must_find_blocked_ && next_search_ <= now) {
    find_blocked();
  }
  while (!retries_.empty() && retries_.begin()->first <= now) {
    end_backoff(edit(*changes_.at(retries_.begin()->second)));
  }
  next = must_find_blocked_ ? std::min(next, next_search_) : next;
  next = retries_.empty() ? next : std::min(next, retries_.begin()->first);

  has_waiting_ = active_.size() > kMaxScanned;
  for (const auto& [serial, change] : active_ | std::views::take(kMaxScanned)) {
    if (change->is_running()) {
      continue;
    }
    if (!is_due(*change, now)) {
      next = std::min(next, change->due);
      if (change->action != ChangeAction::put_attributes) {
        break;  // The changes after this one are due even later.
      }
    } else if (room == 0 || !is_free_to_start(*change)) {
      has_waiting_ = true;
    } else {
      change->phase = ChangePhase::running;
      change->weight = weight_of(*change);
      room -= std::min(room, change->weight);
      change->interruption = std::stop_source();
      started.push_back(changes_.at(serial));
    }
  }
  next_due_ = next;
  return started;
}

bool UploadQueue::requeue_after(const Change& change, const Error& error) {
  // Where there are two sets of credentials, each retry tries the mount's and then the fallback.
  const bool switches =
      change.fallback && (error.kind == ErrorKind::denied || error.kind == ErrorKind::expired);
  edit(change).uses_fallback = change.uses_fallback != switches;
  if (error.kind == ErrorKind::cancelled) {
    edit(change).on_failure(error.kind);
  } else if (!switches || !change.uses_fallback) {
    return false;
  }
  requeue(change);
  mutex_.notify_work();
  mutex_.notify_progress();
  return true;
}

void UploadQueue::back_off(const Change& failed, Error error) {
  Change& change = edit(failed);
  log::warning("cannot send {}: {}", printable(change.path), error.message);
  change.phase = ChangePhase::backing_off;
  change.on_failure(error.kind);
  // In an outage all changes fail alike, and they stay in order. A change that has a waiter is about to be
  // given up.
  if (!change.is_refused && !is_outage(error) && change.waiters == 0) {
    change.is_refused = must_find_blocked_ = true;
  }
  change.failure = std::move(error);
  change.due = clock_.now() + std::max(kFirstBackoff * (1U << std::min(change.failures++, kMaxDoublings)),
                                       kRetrySpacing * std::ssize(backing_off_));
  active_.erase(change.serial);
  backing_off_.insert(change.serial);
  retries_.emplace(change.due, change.serial);
  mutex_.notify_work();
  mutex_.notify_progress();
}

void UploadQueue::notify_if_waiting() {
  if (has_waiting_) {
    mutex_.notify_work();
  }
}

bool UploadQueue::can_progress(std::uint64_t serial) const {
  const auto is_moving = [&](const Change* change) FL_REQUIRES(kStateLock) {
    return change->serial <= serial && (change->is_busy() || is_free_to_start(*change));
  };
  return must_find_blocked_ ||
         std::ranges::any_of(active_ | std::views::values | std::views::take(kMaxScanned), is_moving);
}

const Change* UploadQueue::last_ordered() const {
  for (const auto& [serial, change] : changes_ | std::views::reverse | std::views::take(kMaxLookBack)) {
    if (change->ordering != Ordering::unordered) {
      return change.get();
    }
  }
  return nullptr;
}

bool UploadQueue::is_free_to_start(const Change& change) const {
  if (change.is_suspended || (change.ordering != Ordering::unordered && !barriers_.empty() &&
                              barriers_.begin()->first < change.batch)) {
    return false;
  }
  if (change.file && (change.file->changes.front() != &change || change.file->is_being_cached())) {
    return false;
  }
  if (const OverlayFolder* beneath =
          change.action == ChangeAction::remove_folder ? overlay_.find_folder(change.path + '/') : nullptr;
      beneath != nullptr && !beneath->change_serials.empty() &&
      *beneath->change_serials.begin() < change.serial) {
    return false;
  }
  return overlay_.find_entry(change.path)->changes.front() == &change;
}

bool UploadQueue::is_due(const Change& change, Instant now) const {
  return change.due <= now ||
         (change.action != ChangeAction::put_attributes &&
          (change.serial <= last_hurried_ || change.serial + kMaxDelayedChanges < last_serial_));
}

/// The change's own failure, or that of an earlier change which it has to wait for.
std::optional<Error> UploadQueue::failure_holding_up(const Change& change) const {
  if (change.phase == ChangePhase::backing_off) {
    return change.failure;
  }
  if (!has_backoffs() || *backing_off_.begin() > change.serial || can_progress(change.serial)) {
    return std::nullopt;
  }
  const Change& failed =
      *changes_.at(backing_off_.contains(change.blocked_by) ? change.blocked_by : *backing_off_.begin());
  return with_context(printable(failed.path) + " has to be sent first")(*failed.failure);
}

void UploadQueue::end(const Change& ended, ChangePhase phase, Result<> outcome) {
  const auto alive = changes_.extract(ended.serial);
  Change& change = edit(ended);
  end_backoff(change);
  change.phase = phase;
  change.outcome = std::move(outcome);
  change.upload.reset();
  change.fallback.reset();
  active_.erase(change.serial);
  barriers_.erase({change.batch, change.serial});
  if (change.is_refused || change.blocked_by != 0) {
    must_find_blocked_ = true;
    mutex_.notify_work();
  }
  overlay_.detach(change);
  journal_.rows().record_removal(change);
  notify_if_waiting();
  mutex_.notify_progress();
}

/// Changes come here in the order of their serials.
void UploadQueue::enqueue(Change& change) {
  const bool has_begun = change.is_running() || change.failure;
  change.blocked_by =
      has_begun ? 0 : dependencies_.blocker_of(change, overlay_.entry_at(change.path).in_source.exists);
  if (change.is_refused || change.blocked_by != 0) {
    dependencies_.add(change);
    barriers_.erase({change.batch, change.serial});
  } else if (change.ordering == Ordering::barrier) {
    barriers_.insert({change.batch, change.serial});
  }
  if (change.blocked_by != 0 || change.phase == ChangePhase::backing_off) {
    active_.erase(change.serial);
  } else {
    active_.emplace(change.serial, &change);
  }
}

/// This may safely run late: until it does, a newly refused change is still a barrier, and blocked changes
/// stay blocked.
void UploadQueue::find_blocked() {
  const Instant began = clock_.now();
  dependencies_ = {};
  for (const auto& [serial, change] : changes_) {
    enqueue(edit(*change));
  }
  must_find_blocked_ = false;
  next_search_ = began + (kSearchShare * (clock_.now() - began));
  mutex_.notify_progress();
}

void UploadQueue::end_backoff(Change& change) {
  if (backing_off_.erase(change.serial) > 0) {
    change.phase = ChangePhase::queued;
    retries_.erase({std::exchange(change.due, {}), change.serial});
    active_.emplace(change.serial, &change);
  }
}

}  // namespace feedline::writing
