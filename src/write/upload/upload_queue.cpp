#include "write/upload/upload_queue.h"

#include "base/log.h"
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

/// Whether a put can be cancelled, or take in a later commit, without anyone noticing.
bool is_untouched(const Change& change) {
  if (!change.is_put() || change.is_running() || !change.may_be_cancelled() || change.waiters > 0) {
    return false;
  }
  // A hard link's copy may need the object that either of these makes.
  const bool serves_link = change.original || (!change.file->links.empty() &&
                                               (change.upload || !change.file->content.base.version.empty()));
  return !serves_link && change.file->changes.back() == &change;
}

bool goes_in_parts(const Change& change) {
  return change.bytes() > PartUploader::kMaxSingleBytes;
}

/// A file that goes in parts counts as one small request, since each part has a weight of its own.
unsigned weight_of(const Change& change) {
  return request_weight(goes_in_parts(change) ? 0 : change.bytes());
}

}  // namespace

void UploadQueue::recover() {
  for (const auto& [serial, change] : changes_) {
    last_serial_ = serial;
    last_move_ = change->is_part_of_move ? serial : last_move_;
    last_batch_ = std::max(last_batch_, change->batch);
    edit(*change).effect = PutEffect::uncertain;
    edit(*change).is_recovered = true;
    last_made_at_ = std::max(last_made_at_, change->made_at);
    overlay_.attach(*change);
    enqueue(edit(*change));
    count_for_peers(*change, true);
  }
}

ChangePtr UploadQueue::add(Change change) {
  change.serial = ++last_serial_;
  last_move_ = change.is_part_of_move ? change.serial : last_move_;
  change.due = clock_.now() +
               (change.action == ChangeAction::put_attributes ? kAttributesDelay : options_.upload_delay);
  if (change.ordering != Ordering::unordered) {
    const Change* last = last_ordered();
    change.batch = last != nullptr && last->pattern == change.pattern ? last->batch : ++last_batch_;
  }
  if (peers_ != nullptr) {
    change.made_at = last_made_at_ = std::max(last_made_at_ + Duration(1), peers_->next_time());
  }
  count_for_peers(change, true);
  if (change.is_urgent) {
    change.due = {};
    urgent_.insert(change.serial);
  } else if (const std::string_view name = change.is_put() && !change.original && holds_temporary_names()
                                               ? temporary_part(change.path)
                                               : "";
             !name.empty()) {
    change.is_held = true;
    held_.add(name, change.serial, clock_.now());
  } else if (change.ordering != Ordering::unordered) {
    held_.on_other_change(clock_.now());
  }
  const auto added = std::make_shared<Change>(std::move(change));
  changes_[added->serial] = added;
  overlay_.attach(*added);
  enqueue(*added);
  journal_.rows().record(*added);
  if (added->ordering == Ordering::barrier) {
    classify_earlier_changes(*added);
  }
  // A burst ends the delay of the oldest changes, several at a time.
  if (added->due < next_due_ || added->serial % (kMaxDelayedChanges / 8) == 0) {
    mutex_.notify_work();
  }
  return added;
}

void UploadQueue::classify_earlier_changes(const Change& added) {
  const bool overwrites = overlay_.entry_at(added.path).in_source.exists;
  for (const auto [serial, level] : order_.extend_run(added, overwrites, clock_.now())) {
    if (const auto found = changes_.find(serial); found != changes_.end()) {
      Change& change = edit(*found->second);
      const bool is_barrier = order_.erase(change);
      change.run = order_.run();
      change.level = level;
      if (is_barrier) {
        order_.insert(change);
      }
      journal_.rows().record(change);
    }
  }
}

void UploadQueue::on_write(const std::string& path) {
  if (!held_.empty()) {
    held_.on_write(temporary_part(path), clock_.now());
  }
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
  ChangePtr added = add_put(file, {.ordering = ordering, .pattern = pattern});
  added->upload = std::move(upload);
  return added;
}

ChangePtr UploadQueue::add_put(const FilePtr& file, Change change) {
  change.path = file->path;
  change.file = file;
  change.generation = file->committed;
  return add(std::move(change));
}

UploadHandle UploadQueue::cancel_puts(const OverlayEntry& entry, CancelReason reason) {
  UploadHandle latest;
  while (!entry.changes.empty() && is_untouched(*entry.changes.back()) &&
         entry.changes.back()->file == entry.file) {
    const Change& change = *entry.changes.back();
    // A later batch must not find an older version under this path, or nothing where something is to stay.
    const Change* newest = last_ordered();
    const bool is_relied_on = (entry.in_source.exists || reason == CancelReason::replaced) &&
                              change.ordering == Ordering::barrier && newest != nullptr &&
                              newest->batch != change.batch;
    const bool is_worth_finishing = reason == CancelReason::moved && change.upload &&
                                    change.upload->to.key == change.path &&
                                    change.upload->parts.size() > kMaxWastedParts;
    if (!change.failure && (is_relied_on || is_worth_finishing)) {
      break;
    }
    if (change.generation == change.file->committed && change.upload) {
      latest = std::move(change.upload);
    }
    order_.withdraw_from_run(change);
    finish(change);
  }
  if (reason == CancelReason::deleted && entry.file) {
    turn_link_into_put(*entry.file);
  }
  // The rename or the deletion that these were held for has come.
  for (const Change* change : entry.changes) {
    end_hold(*change);
  }
  return latest;
}

/// A link and the deletion of its unsent original are a rename, as git makes them by the thousand. A plain
/// put can share a batch with others.
void UploadQueue::turn_link_into_put(const OverlayFile& original) {
  if (original.links.size() != 1 || !original.changes.empty()) {
    return;
  }
  const Change& link = *original.links.front();
  const FilePtr file = link.file;
  const bool is_unsent =
      link.phase == ChangePhase::queued && link.effect == PutEffect::unsent && link.waiters == 0;
  // The disk cache would adopt the staging file of a larger one, which a reader of the original may still
  // need.
  if (is_unsent && link.bytes() <= kChunkBytes && &link == last_ordered() && file->changes.size() == 1 &&
      file->content.base.version.empty()) {
    finish(link);
    put(file, Ordering::barrier);
  }
}

std::uint64_t UploadQueue::hurry(bool with_attributes) {
  while (!backing_off_.empty()) {
    end_backoff(edit(*changes_.at(*backing_off_.begin())));
  }
  Instant never;
  for (const std::uint64_t serial : held_.expired(Instant::max(), never)) {
    end_hold(*changes_.at(serial));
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
    end_hold(*change);
  }
  mutex_.notify_work();
}

void UploadQueue::suspend(const Change& change) {
  edit(change).is_suspended = true;
  edit(change).interruption.request_stop();
}

void UploadQueue::resume(const Change& change) {
  edit(change).is_suspended = false;
  mutex_.notify_work();
}

UploadQueue::Started UploadQueue::start(unsigned room, bool removes_in_bulk, Instant& next) {
  Started started;
  const Instant now = clock_.now();
  end_delays(now, next);
  for (const std::uint64_t serial : auto(urgent_)) {
    if (const auto change = active_.find(serial);
        change != active_.end() && is_free_to_start(*change->second)) {
      started.running.push_back(begin_attempt(*change->second, weight_of(*change->second)));
    }
  }

  has_waiting_ = active_.size() > kMaxScanned;
  for (const auto& [serial, change] : active_ | std::views::take(kMaxScanned)) {
    const bool is_bulk = removes_in_bulk && change->is_removal() && !change->goes_alone && !change->failure;
    if (change->is_running()) {
      continue;
    }
    if (!is_due(*change, now) && !(is_bulk && !started.removals.empty())) {
      next = std::min(next, change->due);
      if (change->action != ChangeAction::put_attributes && started.removals.empty()) {
        break;  // The changes after this one are due even later.
      }
    } else if ((room == 0 && !is_bulk) || !is_free_to_start(*change)) {
      has_waiting_ = true;
      if (goes_in_parts(*change) && change->file->changes.front() == change && !change->is_suspended &&
          !std::exchange(change->has_sent_ahead, true)) {
        started.large_and_waiting.push_back(changes_.at(serial));
      }
    } else if (is_bulk) {
      started.removals.push_back(begin_attempt(*change, 0));
    } else {
      started.running.push_back(begin_attempt(*change, weight_of(*change)));
      room -= std::min(room, change->weight);
    }
  }
  next_due_ = next;
  return started;
}

void UploadQueue::end_delays(Instant now, Instant& next) {
  if (must_find_blocked_ && next_search_ <= now) {
    find_blocked();
  }
  while (!retries_.empty() && retries_.begin()->first <= now) {
    end_backoff(edit(*changes_.at(retries_.begin()->second)));
  }
  for (const std::uint64_t serial : held_.expired(now, next)) {
    end_hold(*changes_.at(serial));
  }
  next = must_find_blocked_ ? std::min(next, next_search_) : next;
  next = retries_.empty() ? next : std::min(next, retries_.begin()->first);
}

ChangePtr UploadQueue::begin_attempt(Change& change, unsigned weight) {
  change.phase = ChangePhase::running;
  change.weight = weight;
  change.interruption = std::stop_source();
  urgent_.erase(change.serial);
  return changes_.at(change.serial);
}

void UploadQueue::requeue_alone(const Change& removal) {
  edit(removal).goes_alone = true;
  requeue(removal);
  mutex_.notify_work();
  mutex_.notify_progress();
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
  return must_find_blocked_ || held_.has_any_until(serial) ||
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
  if (change.is_suspended || !order_.is_turn_of(change)) {
    return false;
  }
  if (change.file && (change.file->changes.front() != &change || change.file->is_being_cached())) {
    return false;
  }
  // A hard link's copy is made between the earlier and the later changes of its original.
  const auto has_earlier = [&](const std::vector<const Change*>& others) {
    return !others.empty() && others.front()->serial < change.serial;
  };
  if ((change.file && has_earlier(change.file->links)) ||
      (change.original && (has_earlier(change.original->changes) || change.original->is_being_cached()))) {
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
  end_hold(change);
  change.phase = phase;
  change.outcome = std::move(outcome);
  change.upload.reset();
  change.fallback.reset();
  change.folder_move.reset();
  active_.erase(change.serial);
  urgent_.erase(change.serial);
  order_.erase(change);
  count_for_peers(change, false);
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
    order_.erase(change);
  } else if (change.ordering == Ordering::barrier) {
    order_.insert(change);
  }
  if (change.blocked_by != 0 || change.is_held || change.phase == ChangePhase::backing_off) {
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

/// A move counts for each folder above it, so that no member enters the moved folder before all of it is
/// there.
void UploadQueue::count_for_peers(const Change& change, bool is_unsent) {
  if (peers_ == nullptr) {
    return;
  }
  for (const std::string_view prefix : prefixes_above(change.path)) {
    if (is_unsent) {
      peers_->add_unsent(prefix,
                         change.is_part_of_move ? "" : std::string_view(change.path).substr(prefix.size()));
    } else {
      peers_->remove_unsent(prefix);
    }
    if (!change.is_part_of_move || prefix.size() <= overlay_.root_prefix().size()) {
      break;
    }
  }
}

void UploadQueue::end_hold(const Change& change) {
  if (std::exchange(edit(change).is_held, false)) {
    held_.erase(temporary_part(change.path), change.serial);
    if (change.blocked_by == 0) {
      active_.emplace(change.serial, &edit(change));
    }
    mutex_.notify_work();
  }
}

void UploadQueue::end_backoff(Change& change) {
  if (backing_off_.erase(change.serial) > 0) {
    change.phase = ChangePhase::queued;
    retries_.erase({std::exchange(change.due, {}), change.serial});
    active_.emplace(change.serial, &change);
  }
}

}  // namespace feedline::writing
