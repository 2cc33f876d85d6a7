#include "kubernetes/driver/awaited_preloads.h"

#include "base/log.h"
#include "control/daemon_client.h"

namespace feedline::kubernetes {
namespace {

/// For what has changed in the source.
constexpr Duration kRepeatPreloadInterval = 10min;

/// Evicted data is fetched again sooner, but not so soon that two volumes evict each other all the time.
constexpr Duration kRestoreInterval = 2min;

/// The kubelet publishes a volume again, or retries, within about two minutes.
constexpr Duration kAbandonedAfter = 5min;

/// A measurement reads each cached object's record, so it takes at most one part in this many of the time.
constexpr int kPreloadMeasuringShare = 100;
constexpr Duration kMinPreloadMeasuringInterval = 5s;

}  // namespace

AwaitedPreloads::~AwaitedPreloads() {
  {
    const MutexLock ordering(node_mutex_);
    is_stopping_ = true;
  }
  MutexLock lock(mutex_);
  const auto ending = std::exchange(volumes_, {});
  lock.unlock();
}

void AwaitedPreloads::keep(const Mount& mount, const std::string& pod_uid) {
  std::vector<std::unique_ptr<Volume>> ended;  // Their threads are joined after the unlock.
  const MutexLock lock(mutex_);
  for (auto& [folder, volume] : volumes_) {
    if (volume->has_ended) {
      ended.push_back(std::move(volume));
    }
  }
  std::erase_if(volumes_, [](const auto& entry) { return !entry.second; });
  const auto [entry, is_new] = volumes_.try_emplace(mount.folder, std::make_unique<Volume>());
  Volume& volume = *entry->second;
  volume.source = mount.source;
  volume.pod_uid = pod_uid;
  volume.kept = SteadyClock::now();
  if (is_new) {
    volume.thread = std::jthread([this, &volume](const std::stop_token& stop) {
      run(volume, [&] {
        const MutexLock again(mutex_);
        return stop.stop_requested() || SteadyClock::now() - volume.kept > kAbandonedAfter;
      });
    });
  }
}

Result<> AwaitedPreloads::await(const std::string& folder, const Cancel& cancel) {
  MutexLock lock(mutex_);
  const auto outcome = [&] FL_REQUIRES(mutex_) {
    const auto found = volumes_.find(folder);
    return found != volumes_.end() ? found->second->first_outcome : Result<>(cancelled());
  };
  std::ignore = wait_for(finished_, lock, cancel, [&] FL_REQUIRES(mutex_) { return outcome().has_value(); });
  const std::optional<Result<>> first = outcome();
  lock.unlock();
  if (first && !*first) {
    end(folder);
  }
  return first.value_or(cancelled());
}

void AwaitedPreloads::end(const std::string& folder) {
  MutexLock lock(mutex_);
  auto ending = volumes_.extract(folder);
  lock.unlock();
  if (ending) {
    ending = {};
    std::ignore = update_node();  // A UID that stays behind does no harm.
  }
}

void AwaitedPreloads::run(Volume& volume, const Cancel& cancel) {
  while (!cancel()) {
    const std::uint64_t preloaded = preload(volume, cancel);
    const Instant ended = SteadyClock::now();
    Duration repeat_after = kRepeatPreloadInterval;
    for (Duration pause = kMinPreloadMeasuringInterval;
         sleep_for(pause, cancel) && SteadyClock::now() - ended < repeat_after;) {
      const Instant start = SteadyClock::now();
      if (const Result<CachedBytes> cached = measure(volume, cancel); cached && cached->bytes < preloaded) {
        report(volume, false);
        repeat_after = kRestoreInterval;
      }
      std::ignore = update_node();  // In case the API server was away.
      pause = std::max(kMinPreloadMeasuringInterval, kPreloadMeasuringShare * (SteadyClock::now() - start));
    }
  }
  const MutexLock lock(mutex_);
  volume.has_ended = true;
}

std::uint64_t AwaitedPreloads::preload(Volume& volume, const Cancel& cancel) {
  MutexLock lock(mutex_);
  const StartPreload command{.target = volume.source, .here = true};
  lock.unlock();
  Result<Done> done = expect<Done>(send_to_daemon(home_, command, cancel));
  // Whether an empty source is an error is left to the mount.
  done = failed_as(done, ErrorKind::not_found) ? Done() : done;
  const std::uint64_t cached = measure(volume, cancel).value_or(CachedBytes()).bytes;
  if (done) {
    report(volume, !done->is_partial);
  }
  lock.lock();
  volume.first_outcome = volume.first_outcome.value_or(done.transform([](const Done&) {}));
  finished_.notify_all();
  return cached;
}

/// What a preload of the whole Hub takes can't be told apart from other models.
Result<CachedBytes> AwaitedPreloads::measure(Volume& volume, const Cancel& cancel) {
  MutexLock lock(mutex_);
  MeasureCached command{volume.source};
  if (!volume.origin.empty()) {
    command.target.identity = {.origin = volume.origin};
  }
  lock.unlock();
  if (command.target.address.is_whole_hub()) {
    return CachedBytes();
  }
  const Result<CachedBytes> cached = expect<CachedBytes>(send_to_daemon(home_, command, cancel));
  lock.lock();
  volume.origin = cached ? cached->origin : "";
  return cached;
}

void AwaitedPreloads::report(Volume& volume, bool is_whole) {
  {
    const MutexLock lock(mutex_);
    volume.is_whole = is_whole;
  }
  if (const Result<> updated = update_node(); !updated) {
    log::warning("cannot annotate the node: {}", updated.error().message);
  }
}

Result<> AwaitedPreloads::update_node() {
  const MutexLock ordering(node_mutex_);
  if (is_stopping_) {
    return {};
  }
  if (!inherited_) {
    applied_ = annotation_of(FL_TRY(api_.get(kNodes, "", node_)), kPartlyCachedAnnotation);
    inherited_.emplace();
    for (const std::string_view uid : split(applied_, ',')) {
      inherited_->emplace(uid);
    }
    inherited_->erase("");
  }
  // The previous driver's word stands until the kubelet has published those volumes again.
  std::set<std::string> pods =
      SteadyClock::now() - started_ < kAbandonedAfter ? *inherited_ : std::set<std::string>();
  {
    const MutexLock lock(mutex_);
    for (const auto& [folder, volume] : volumes_) {
      if (volume->is_whole) {
        pods.erase(volume->pod_uid);
      }
    }
    for (const auto& [folder, volume] : volumes_) {
      if (volume->is_whole == false) {
        pods.insert(volume->pod_uid);
      }
    }
  }
  std::string text;
  for (const std::string& uid : pods) {
    text.append(text.empty() ? "" : ",").append(uid);
  }
  if (text != applied_) {
    FL_TRY(api_.patch(
        kNodes, object_named("", node_),
        {{"metadata", {{"annotations", {{kPartlyCachedAnnotation, text.empty() ? Json() : Json(text)}}}}}}));
    applied_ = text;
  }
  return {};
}

}  // namespace feedline::kubernetes
