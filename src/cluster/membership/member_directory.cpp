#include "cluster/membership/member_directory.h"

#include <algorithm>
#include <ranges>

namespace feedline::cluster {
namespace {

template <class Key>
void remove_id(std::map<Key, std::set<MemberId>>& index, const std::vector<Key>& keys, MemberId id) {
  for (const Key& key : keys) {
    if (index[key].erase(id); index[key].empty()) {
      index.erase(key);
    }
  }
}

}  // namespace

void MemberDirectory::merge(std::span<const MemberHealth> reports) {
  const Instant now = clock_.now();
  const MutexLock lock(mutex_);
  for (const MemberHealth& report : reports) {
    const HeardHealth heard{.health = report, .time = now - std::clamp(report.age, Duration(0), kForever)};
    const auto [known, is_new] = health_.try_emplace(report.id, heard);
    if (!is_new && known->second.time <= heard.time) {
      known->second = heard;
    }
  }
}

std::optional<MemberHealth> MemberDirectory::health_of(MemberId id) {
  const MutexLock lock(mutex_);
  const auto known = health_.find(id);
  return known == health_.end() ? std::nullopt : std::optional(with_age(known->second));
}

std::vector<MemberHealth> MemberDirectory::health_to_gossip(const MemberHealth& own, MemberId first_id,
                                                            std::size_t count) {
  std::vector<MemberHealth> reports;
  const MutexLock lock(mutex_);
  for (auto next = health_.lower_bound(first_id); reports.size() < std::min(count, health_.size()); ++next) {
    next = next == health_.end() ? health_.begin() : next;
    reports.push_back(with_age(next->second));
  }
  std::erase_if(reports, [&](const MemberHealth& health) { return health.id == own.id; });
  reports.push_back(own);
  return reports;
}

MemberHealth MemberDirectory::with_age(const HeardHealth& heard) const {
  MemberHealth health = heard.health;
  health.age = clock_.now() - heard.time;
  return health;
}

std::vector<Topic> MemberDirectory::merge(const Subscriptions& subscriptions) {
  const MutexLock lock(mutex_);
  if (const auto known = subscriptions_.find(subscriptions.member);
      subscriptions.version <= (known == subscriptions_.end() ? 0 : known->second.version)) {
    return {};
  }
  const Subscriptions before = std::exchange(subscriptions_[subscriptions.member], subscriptions);
  remove_from_indexes(before);
  for (const std::uint64_t dataset : subscriptions.datasets) {
    readers_[dataset].insert(subscriptions.member);
  }
  std::vector<Topic> added;
  for (const Topic& topic : subscriptions.topics) {
    subscribers_[topic].insert(subscriptions.member);
    // A member gets all notices while its subscriptions are not known.
    if (before.version != 0 && !std::ranges::contains(before.topics, topic)) {
      added.push_back(topic);
    }
  }
  return added;
}

std::uint64_t MemberDirectory::version_of(MemberId id) {
  const MutexLock lock(mutex_);
  const auto known = subscriptions_.find(id);
  return known == subscriptions_.end() ? 0 : known->second.version;
}

std::vector<Subscriptions> MemberDirectory::all_subscriptions() {
  const MutexLock lock(mutex_);
  return subscriptions_ | std::views::values | std::ranges::to<std::vector>();
}

std::vector<Topic> MemberDirectory::topics_of(const std::string& origin) {
  std::vector<Topic> topics;
  const MutexLock lock(mutex_);
  for (auto next = subscribers_.lower_bound({.origin = origin});
       next != subscribers_.end() && next->first.origin == origin; ++next) {
    topics.push_back(next->first);
  }
  return topics;
}

std::vector<MemberId> MemberDirectory::recipients_of(const Topic& topic, std::vector<MemberId> ids) {
  const MutexLock lock(mutex_);
  const auto subscribers = subscribers_.find(topic);
  std::erase_if(ids, [&](MemberId id) FL_REQUIRES(mutex_) {
    return subscriptions_.contains(id) &&
           (subscribers == subscribers_.end() || !subscribers->second.contains(id));
  });
  return ids;
}

std::vector<MemberId> MemberDirectory::readers_of(std::uint64_t dataset) {
  const MutexLock lock(mutex_);
  const auto readers = readers_.find(dataset);
  return readers == readers_.end() ? std::vector<MemberId>() : std::ranges::to<std::vector>(readers->second);
}

void MemberDirectory::erase_if(const std::function<bool(MemberId id)>& is_gone) {
  const MutexLock lock(mutex_);
  std::erase_if(health_, [&](const auto& by_id) { return is_gone(by_id.first); });
  std::erase_if(subscriptions_, [&](const auto& by_id) FL_REQUIRES(mutex_) {
    const bool erases = is_gone(by_id.first);
    if (erases) {
      remove_from_indexes(by_id.second);
    }
    return erases;
  });
}

void MemberDirectory::remove_from_indexes(const Subscriptions& subscriptions) {
  remove_id(subscribers_, subscriptions.topics, subscriptions.member);
  remove_id(readers_, subscriptions.datasets, subscriptions.member);
}

}  // namespace feedline::cluster
