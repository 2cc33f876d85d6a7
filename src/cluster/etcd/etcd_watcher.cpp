#include "cluster/etcd/etcd_watcher.h"

#include "base/units.h"
#include "os/fd.h"

namespace feedline::cluster {
namespace {

constexpr const char* kWatchedPrefix = "all/";
constexpr Duration kWatchRetry = 250ms;

}  // namespace

EtcdWatcher::EtcdWatcher(EtcdClient& etcd, const LeaseKeepAlive& keep_alive, Options options)
    : etcd_(etcd),
      lease_(keep_alive),
      options_(std::move(options)),
      seen_(parse_number<Revision>(read_file(options_.file, kKiB).value_or("")).value_or(0)),
      thread_([this](const std::stop_token& stop) { run([&] { return stop.stop_requested(); }); }) {}

void EtcdWatcher::await_first_load(const Cancel& cancel) {
  MutexLock lock(mutex_);
  std::ignore = wait_for(advanced_, lock, cancel, [&] FL_REQUIRES(mutex_) { return has_loaded_; });
}

Result<> EtcdWatcher::catch_up(const Cancel& cancel) {
  const EtcdClient::RangeResponse last = FL_TRY(etcd_.read_prefix(std::string(kInvalidationKey), cancel));
  MutexLock lock(mutex_);
  const auto has_seen_last = [&] FL_REQUIRES(mutex_) {
    return last.pairs.empty() || seen_ >= last.pairs.front().revision;
  };
  return wait_for(advanced_, lock, cancel, has_seen_last) ? Result<>() : cancelled();
}

void EtcdWatcher::run(const Cancel& stop) {
  for (Duration pause = 0s; sleep_for(pause, stop); pause = kWatchRetry) {
    std::ignore = load_and_watch(stop);
    const MutexLock lock(mutex_);
    has_loaded_ = true;
    advanced_.notify_all();
  }
}

Result<> EtcdWatcher::load_and_watch(const Cancel& stop) {
  EtcdClient::RangeResponse snapshot = FL_TRY(etcd_.read_prefix(kWatchedPrefix, stop));
  const auto posted = std::ranges::find(snapshot.pairs, kInvalidationKey, &KeyValue::key);
  const Revision last_posted = posted != snapshot.pairs.end() ? posted->revision : 0;
  std::erase_if(snapshot.pairs, [](const KeyValue& pair) { return pair.key == kInvalidationKey; });
  options_.on_updates(snapshot.pairs, true);

  MutexLock lock(mutex_);
  const bool has_missed = seen_ != 0 && (last_posted > seen_ || seen_ > snapshot.revision);
  lock.unlock();
  const unsigned lost_leases = lease_.lost_leases();
  if (std::exchange(lost_leases_, lost_leases) != lost_leases || has_missed) {
    options_.on_missed();
  }
  advance(snapshot.revision);

  const auto on_events = [&](const std::vector<KeyValue>& pairs) {
    std::vector<KeyValue> updates;
    for (const KeyValue& pair : pairs) {
      if (pair.key == kInvalidationKey) {
        options_.on_invalidation(pair.value.value_or(""));
      } else {
        updates.push_back(pair);
      }
    }
    if (!pairs.empty()) {
      options_.on_updates(updates, false);
      advance(pairs.back().revision);
    }
  };
  // Restart the watch if an endpoint has failed or the lease has changed, since a new lease may also mean a
  // new etcd.
  const Cancel should_restart = [&, failures = etcd_.failures(), first_lease = LeaseId()] mutable {
    const LeaseId lease = lease_.confirmed();
    first_lease = first_lease == 0 ? lease : first_lease;
    return etcd_.failures() != failures || lease != first_lease || lease_.lost_leases() != lost_leases_ ||
           stop();
  };
  return etcd_.watch(kWatchedPrefix, snapshot.revision, on_events, should_restart);
}

void EtcdWatcher::advance(Revision revision) {
  std::ignore = replace_file(options_.file, std::to_string(revision), Durability::process_crash);
  const MutexLock lock(mutex_);
  seen_ = revision;
  has_loaded_ = true;
  advanced_.notify_all();
}

}  // namespace feedline::cluster
