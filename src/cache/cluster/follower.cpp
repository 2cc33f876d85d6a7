#include "cache/cluster/follower.h"

#include "base/fd.h"
#include "base/units.h"

namespace feedline::cluster {
namespace {

constexpr Duration kWatchRetry = 250ms;

/// A member that has been away for more revisions than this leaves what it has missed to the TTL.
constexpr Revision kMaxReplayed = 100'000;

}  // namespace

Follower::Follower(Etcd& etcd, const Presence& presence, Options options)
    : etcd_(etcd),
      presence_(presence),
      options_(std::move(options)),
      seen_(parse_number<Revision>(read_file(options_.file, kKiB).value_or("")).value_or(0)),
      thread_([this](const std::stop_token& stop) { follow([&] { return stop.stop_requested(); }); }) {}

void Follower::await_first_look(const Cancel& cancel) {
  MutexLock lock(mutex_);
  std::ignore = wait_for(advanced_, lock, cancel, [&] { return has_looked_; });
}

Result<> Follower::catch_up(const Cancel& cancel) {
  const Etcd::Rows last = FL_TRY(etcd_.read(std::string(kChangesKey), cancel));
  MutexLock lock(mutex_);
  return wait_for(advanced_, lock, cancel,
                  [&] { return last.rows.empty() || seen_ >= last.rows.front().revision; })
             ? Result<>()
             : cancelled();
}

void Follower::follow(const Cancel& stop) {
  for (Duration pause = 0s; sleep_for(pause, stop); pause = kWatchRetry) {
    const Result<> ended = look_and_watch(stop);
    const MutexLock lock(mutex_);
    seen_ = !ended && ended.error().kind == ErrorKind::stale ? 0 : seen_;
    has_looked_ = true;
    advanced_.notify_all();
  }
}

Result<> Follower::look_and_watch(const Cancel& stop) {
  const std::string all(kMembersKeys.substr(0, kMembersKeys.find('/') + 1));
  Etcd::Rows now = FL_TRY(etcd_.read(all, stop));
  std::erase_if(now.rows, [](const Etcd::Row& row) { return row.key == kChangesKey; });
  options_.on_rows(now.rows, true);

  MutexLock lock(mutex_);
  const Revision from =
      seen_ == 0 || seen_ > now.revision || now.revision - seen_ > kMaxReplayed ? now.revision : seen_;
  lock.unlock();
  advance(from);

  const auto take = [&](const std::vector<Etcd::Row>& rows) {
    std::vector<Etcd::Row> news;
    for (const Etcd::Row& row : rows) {
      if (row.key == kChangesKey) {
        options_.on_notice(row.value.value_or(""));
      } else if (row.revision > now.revision) {
        news.push_back(row);
      }
    }
    if (!rows.empty()) {
      options_.on_rows(news, false);
      advance(rows.back().revision);
    }
  };
  // With a new lease, it may also be a new etcd.
  const Cancel is_in_doubt = [&, failures = etcd_.failures(), first = Lease()] mutable {
    const Lease lease = presence_.confirmed();
    first = first == 0 ? lease : first;
    return etcd_.failures() != failures || lease != first || stop();
  };
  return etcd_.watch(all, from, take, is_in_doubt);
}

void Follower::advance(Revision revision) {
  std::ignore = replace_file(options_.file, std::to_string(revision), Outlasts::a_kill);
  const MutexLock lock(mutex_);
  seen_ = revision;
  has_looked_ = true;
  advanced_.notify_all();
}

}  // namespace feedline::cluster
