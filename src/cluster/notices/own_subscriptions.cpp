#include "cluster/notices/own_subscriptions.h"

#include <algorithm>
#include <ranges>

namespace feedline::cluster {
namespace {

constexpr Duration kSubscriptionsTick = 200ms;

/// A mount waits no longer than this for the other members. The subscription is then published again.
constexpr Duration kSubscribeTimeout = 5s;

}  // namespace

OwnSubscriptions::OwnSubscriptions(MemberId self, MemberDirectory& directory, NoticeRouter& router,
                                   OnHolders on_holders)
    : directory_(directory),
      router_(router),
      on_holders_(std::move(on_holders)),
      current_{.member = self},
      ticker_(kSubscriptionsTick, [this] { publish_if_changed([this] { return stopping_.load(); }); }) {}

void OwnSubscriptions::start(const Cancel& cancel) {
  has_started_ = true;
  publish_if_changed(cancel);
}

void OwnSubscriptions::add(Subscriber subscriber) {
  MutexLock lock(mutex_);
  const auto same = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.earlier_change && entry.subscriber.topic == subscriber.topic;
  });
  const std::optional<WallTime> earlier_change = same != entries_.end() ? same->earlier_change : std::nullopt;
  entries_.push_back({.subscriber = subscriber, .earlier_change = earlier_change});
  is_published_ = is_published_ && earlier_change;
  lock.unlock();
  if (earlier_change) {
    subscriber.on_earlier_change(*earlier_change);
  } else {
    publish_if_changed(cancel_after(kSubscribeTimeout));
  }
}

void OwnSubscriptions::add_dataset(std::uint64_t dataset, std::function<bool()> is_active) {
  MutexLock lock(mutex_);
  const bool is_new = datasets_.insert_or_assign(dataset, std::move(is_active)).second;
  lock.unlock();
  if (is_new) {
    publish_if_changed(cancel_after(kSubscribeTimeout));
  }
}

void OwnSubscriptions::observe_version(std::uint64_t version) {
  const MutexLock lock(mutex_);
  if (current_.version != 0 && version > current_.version) {
    current_.version = version + 1;
    is_published_ = false;
  }
}

Subscriptions OwnSubscriptions::current() {
  const MutexLock lock(mutex_);
  return current_;
}

std::optional<Subscriptions> OwnSubscriptions::update() {
  std::erase_if(entries_, [](const Entry& entry) { return !entry.subscriber.is_active(); });
  std::erase_if(datasets_, [](const auto& dataset) { return !dataset.second(); });
  std::set<Topic> topics;
  for (const Entry& entry : entries_) {
    topics.insert(entry.subscriber.topic);
  }
  if (is_published_ && std::ranges::equal(topics, current_.topics) &&
      std::ranges::equal(datasets_ | std::views::keys, current_.datasets)) {
    return std::nullopt;
  }
  current_.version =
      std::max<std::uint64_t>(current_.version + 1, WallClock::now().time_since_epoch().count());
  current_.topics = std::ranges::to<std::vector>(topics);
  current_.datasets = datasets_ | std::views::keys | std::ranges::to<std::vector>();
  is_published_ = true;
  return current_;
}

void OwnSubscriptions::publish_if_changed(const Cancel& cancel) {
  if (!has_started_ || !publishing_.lock(cancel)) {
    return;
  }
  const std::unique_lock publishing(publishing_, std::adopt_lock);
  MutexLock lock(mutex_);
  const std::optional<Subscriptions> subscriptions = update();
  if (!subscriptions) {
    return;
  }
  std::vector<Entry*> waiting;  // Only `update` erases entries.
  for (Entry& entry : entries_) {
    if (!entry.earlier_change) {
      waiting.push_back(&entry);
    }
  }
  lock.unlock();

  directory_.merge(*subscriptions);
  const Receipt receipt = router_.publish({.subscriptions = {*subscriptions}}, cancel);
  const WallTime changed = receipt.last_change_age ? WallClock::now() - *receipt.last_change_age : WallTime();
  if (!waiting.empty()) {
    on_holders_(receipt.holders);
  }
  for (const Entry* entry : waiting) {
    entry->subscriber.on_earlier_change(changed);
  }
  const bool was_cancelled = cancel();
  lock.lock();
  is_published_ = is_published_ && !was_cancelled;
  for (Entry* entry : waiting) {
    entry->earlier_change = was_cancelled ? std::nullopt : std::optional(changed);
  }
}

}  // namespace feedline::cluster
