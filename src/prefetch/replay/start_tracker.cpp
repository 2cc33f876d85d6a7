#include "prefetch/replay/start_tracker.h"

#include "base/random.h"

namespace feedline::replay {
namespace {

/// A starting program may compute for seconds between two reads. A longer pause ends its start.
constexpr Duration kPauseBetweenStarts = 10s;
constexpr Duration kMaxStartTime = 5min;

/// This ends the start of a job that reads the same few files over and over.
constexpr std::uint64_t kMaxRequests = 8 * kMaxSteps;

/// A job or a worker may end at any moment, so each short pause saves the steps so far.
constexpr Duration kPauseToSave = 200ms;
constexpr Duration kPauseToShare = 2s;

/// One read leaves nothing to fetch ahead.
constexpr std::size_t kMinReads = 2;

/// The cores of a busy mount share the time of its last request, so it is written only this often.
constexpr Duration kRequestTimeResolution = 100ms;

}  // namespace

StartTracker::~StartTracker() {
  MutexLock lock(mutex_);
  end_start();
  stopping_ = true;
  changed_.wait(lock, [&] FL_REQUIRES(mutex_) { return running_steps_ == 0; });
  lock.unlock();
  threads_.join();
}

void StartTracker::record_lookup(const std::string& prefix, const std::string& name) {
  if (is_starting()) {
    const TimedListing listed = context_.catalog.last_listing(prefix);
    record([&](StartRecorder& recorder) { return recorder.add_lookup(prefix, name, !listed.listing); }, 0,
           !context_.catalog.is_current(listed));
  }
}

bool StartTracker::record_listing(const std::string& prefix) {
  return is_starting() && record([&](StartRecorder& recorder) { return recorder.add_listing(prefix); },
                                 id_of_step(StepKind::listing, prefix),
                                 !context_.catalog.is_current(context_.catalog.last_listing(prefix)));
}

bool StartTracker::record_read(const std::string& key, std::uint64_t chunk, bool missed) {
  if (missed) {
    restart_if_repeated(id_of_step(StepKind::read, key, chunk));
  }
  if (!is_starting()) {
    return false;
  }
  const std::uint64_t id = id_of_step(StepKind::read, key, chunk);
  const auto add = [&](StartRecorder& recorder) {
    const std::size_t earlier = recorder.reads();
    const bool is_new = recorder.add_read(key, chunk);
    if (is_new && earlier < kFirstReads) {
      first_reads_.at(earlier) = id;
    }
    return is_new;
  };
  return record(add, id, missed);
}

bool StartTracker::is_starting() {
  const Instant now = SteadyClock::now();
  if (now - last_request_.load() > kRequestTimeResolution) {
    const MutexLock lock(mutex_);
    if (const Instant last = last_request_; last == Instant() || now - last > kPauseBetweenStarts) {
      begin_start();
    }
    last_request_ = now;
  }
  return is_recording_;
}

bool StartTracker::record(const AddStep& add, std::uint64_t step_id, bool missed) {
  const MutexLock lock(mutex_);
  const std::shared_ptr<Start> start = start_;
  if (!start) {
    return false;
  }
  if (missed && !std::exchange(start->has_missed, true)) {
    changed_.notify_all();
  }
  if (add(start->recorder)) {
    start->last_step = SteadyClock::now();
    if (start->planner) {
      start->planner->observe(start->recorder.steps().back());
      submit_due_steps(start);
    }
  }
  if (++start->requests == kMaxRequests || start->recorder.steps().size() == kMaxSteps) {
    end_start();
  }
  return start->planner && !start->is_cache_full && start->planner->covers(step_id);
}

void StartTracker::restart_if_repeated(std::uint64_t step_id) {
  if (std::ranges::any_of(first_reads_, [&](const auto& first) { return first == step_id; })) {
    const MutexLock lock(mutex_);
    if (context_.fetcher.resources().disk_cache.removals() != removals_at_start_) {
      begin_start();
    }
  }
}

void StartTracker::begin_start() {
  end_start();
  if (unsaved_.empty() && !threads_.spawn([this] { follow_all(); })) {
    return;
  }
  start_ = unsaved_.emplace_back(std::make_shared<Start>());
  start_->began = start_->last_step = SteadyClock::now();
  removals_at_start_ = context_.fetcher.resources().disk_cache.removals();
  is_recording_ = true;
}

void StartTracker::end_start() {
  if (const std::shared_ptr<Start> ended = std::exchange(start_, nullptr)) {
    ended->is_over = true;
    is_recording_ = false;
    changed_.notify_all();
  }
}

void StartTracker::follow_all() {
  for (MutexLock lock(mutex_); !unsaved_.empty(); unsaved_.pop_front()) {
    const std::shared_ptr<Start> start = unsaved_.front();
    lock.unlock();
    follow(start);
    lock.lock();
  }
}

void StartTracker::follow(const std::shared_ptr<Start>& start) {
  Progress progress{.id = random_id()};
  MutexLock lock(mutex_);
  while (!start->is_over) {
    const Instant now = SteadyClock::now();
    const Duration pause = now - start->last_step;
    if (now - last_request_.load() > kPauseBetweenStarts || now - start->began > kMaxStartTime) {
      end_start();
    } else if (start->has_missed && !start->planner) {
      lock.unlock();
      plan(*start);
      lock.lock();
    } else {
      submit_due_steps(start);  // The scheduler's queue may have been full.
      if (pause > kPauseToSave) {
        lock.unlock();
        save(*start, progress, pause > kPauseToShare);
        lock.lock();
      }
      changed_.wait_for(lock, kCancelPoll,
                        [&] { return start->is_over || (start->has_missed && !start->planner); });
    }
  }
  lock.unlock();
  save(*start, progress, true);
}

void StartTracker::plan(Start& start) {
  ReplayPlanner planner(context_.store.load_shared(context_.key, is_stopping_));
  const MutexLock lock(mutex_);
  for (const Step& step : start.recorder.steps()) {
    planner.observe(step);
  }
  start.planner = std::move(planner);
}

void StartTracker::submit_due_steps(const std::shared_ptr<Start>& start) {
  if (!start->planner || start->is_cache_full) {
    return;
  }
  ReplayPlanner& planner = *start->planner;
  start->is_matching = planner.is_matching();
  for (std::span<const Step> due = planner.next(); !due.empty(); due = planner.next()) {
    const auto job = [this, start, step = due.front(), chunks = due.size()] {
      take_step(*start, step, chunks);
      const MutexLock lock(mutex_);
      if (--running_steps_ == 0 && stopping_) {
        changed_.notify_all();
      }
    };
    const unsigned weight = due.size() > 1 ? kLargeRequestWeight : 1;
    if (!context_.scheduler.try_submit(Priority::readahead, weight, job)) {
      return;
    }
    ++running_steps_;
    planner.advance(due.size());
  }
}

void StartTracker::save(Start& start, Progress& progress, bool shares) {
  MutexLock lock(mutex_);
  const std::vector<Step>& steps = start.recorder.steps();
  if (start.recorder.reads() >= kMinReads &&
      std::exchange(progress.saved_steps, steps.size()) < steps.size()) {
    Recordings recordings{{.id = progress.id, .used = WallClock::now(), .steps = steps}};
    lock.unlock();
    progress.is_unshared =
        context_.store.add(context_.key.name, std::move(recordings)) || progress.is_unshared;
  } else {
    lock.unlock();
  }
  if (shares && std::exchange(progress.is_unshared, false)) {
    context_.store.share(context_.key, never_cancel);
  }
}

/// The job will meet the same errors, and report them.
void StartTracker::take_step(Start& start, const Step& step, std::uint64_t chunks) const {
  if (!start.is_matching || start.is_cache_full || stopping_ || step.kind == StepKind::stream) {
    return;
  }
  Catalog& catalog = context_.catalog;
  const std::string folder(step.kind == StepKind::listing ? step.path : parent_prefix(step.path));
  // The listings of an earlier start expire in the order of its steps, so each could do so just behind the
  // replay.
  if (step.kind != StepKind::read) {
    catalog.renew_if_old(folder);
  }
  if (step.kind == StepKind::listing) {
    catalog.prefetch_listing(folder);
    return;
  }
  const std::optional<ListingEntry> entry =
      catalog.look_up(folder, step.path.substr(folder.size()), is_stopping_, Catalog::LookupMethod::prefetch)
          .value_or({})
          .entry;
  if (step.kind == StepKind::lookup || !entry || entry->kind == EntryKind::folder) {
    return;
  }
  const Object object = object_for(context_.key.origin, folder, *entry);
  if (step.chunk < object.chunks() &&
      context_.fetcher.fetch(object, {.first = step.chunk, .count = chunks}, {.is_for_reader = true},
                             is_stopping_) == Fetcher::FetchStatus::no_room) {
    start.is_cache_full = true;
  }
}

}  // namespace feedline::replay
