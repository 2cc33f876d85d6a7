#include "cluster/membership/health_gossip.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/random.h"
#include "base/thread_group.h"

namespace feedline::cluster {
namespace {

/// Each tick pings up to this many peers that there is news of, and as many that are down or unknown.
constexpr std::size_t kChecksPerTick = 4;

/// A peer that has gone down is named to others for this long, which is enough for all to hear of it.
constexpr Duration kSuspicionTime = 5s;
constexpr std::size_t kMaxSuspects = 16;

constexpr std::size_t kMaxPingsAtStart = 128;
constexpr unsigned kTicksPerCleanUp = 120;

}  // namespace

Result<> exchange_names(ReplicatedNames& names, PeerClient& client, const Cancel& cancel) {
  names.merge(FL_TRY(client.call_for<NameRecords>(NameRecords{names.all()}, cancel)).all);
  return {};
}

void HealthGossip::start(const Cancel& cancel) {
  std::vector<MemberEntry> entries = options_.members.entries();
  std::erase_if(entries, [](const MemberEntry& entry) { return !entry.client->is_up(); });
  std::ranges::shuffle(entries, random_);
  const std::size_t count = std::min(entries.size(), options_.has_fixed_list ? kMaxPingsAtStart : 1);
  std::ignore = parallel_for(count, count, [&](std::size_t index) {
    ping(entries[index], index == 0 ? Exchange::everything : Exchange::check, cancel);
    return Result<>();
  });
}

void HealthGossip::tick() {
  const std::vector<MemberEntry> entries = options_.members.entries();
  std::ranges::for_each(entries, &PeerClient::close_idle_connections, &MemberEntry::client);
  for (const auto& [entry, exchange] : choose_targets(entries)) {
    const auto end = [this, url = entry.member.url] {
      const MutexLock lock(mutex_);
      being_pinged_.erase(url);
    };
    const bool is_started = pings_.spawn([this, entry, exchange, end] {
      ping(entry, exchange, [this] { return stopping_.load(); });
      end();
    });
    if (!is_started) {
      end();
    }
  }
  if (++ticks_ % kTicksPerCleanUp == 0) {
    forget_departed();
  }
}

std::vector<std::pair<HealthGossip::MemberEntry, HealthGossip::Exchange>> HealthGossip::choose_targets(
    const std::vector<MemberEntry>& entries) {
  std::vector<MemberEntry> in_the_news;
  std::vector<MemberEntry> in_doubt;
  std::vector<MemberEntry> others;
  const Instant now = SteadyClock::now();
  const MutexLock lock(mutex_);
  suspects_.clear();
  for (const MemberEntry& entry : entries) {
    const auto& [member, client] = entry;
    if (!client->is_up() && member.id != 0 && now - client->down_since() < kSuspicionTime &&
        suspects_.size() < kMaxSuspects) {
      suspects_.push_back(member.id);
    }
    // With etcd, a member without an ID is one that this member can't work with.
    if (being_pinged_.contains(member.url) || (member.id == 0 && !options_.has_fixed_list)) {
      continue;
    }
    const bool is_settled = client->is_up() && options_.directory.version_of(member.id) != 0;
    if (client->is_up() ? ids_to_check_.contains(member.id) : urls_to_check_.contains(member.url)) {
      in_the_news.push_back(entry);
    } else {
      (is_settled ? others : in_doubt).push_back(entry);
    }
  }
  ids_to_check_.clear();
  urls_to_check_.clear();
  std::vector<std::pair<MemberEntry, Exchange>> targets;
  const auto choose = [&](std::vector<MemberEntry>& candidates, std::size_t count, Exchange exchange)
                          FL_REQUIRES(mutex_) {
                            std::ranges::shuffle(candidates, random_);
                            for (const MemberEntry& entry : candidates | std::views::take(count)) {
                              being_pinged_.insert(entry.member.url);
                              targets.emplace_back(entry, exchange);
                            }
                          };
  choose(in_the_news, kChecksPerTick, Exchange::check);
  choose(in_doubt, kChecksPerTick, Exchange::check);
  choose(others, 1, knows_all_ ? Exchange::gossip : Exchange::everything);
  return targets;
}

void HealthGossip::forget_departed() {
  auto present = std::ranges::to<std::unordered_set>(options_.members.peer_ids());
  present.insert(options_.members.self().id);
  options_.directory.erase_if([&](MemberId id) { return !present.contains(id); });
}

void HealthGossip::ping(const MemberEntry& entry, Exchange exchange, const Cancel& cancel) {
  const bool wants_all = exchange == Exchange::everything;
  const std::size_t count = exchange == Exchange::gossip ? MemberDirectory::kHealthInGossip : 0;
  const MemberId first_id = random_id();
  const Result<PingResponse> response = entry.client->ping(cancel, {.url = options_.members.self().url,
                                                                    .gossip = gossip_from(first_id, count),
                                                                    .count = count,
                                                                    .first_id = first_id,
                                                                    .wants_all = wants_all});
  if (!response) {
    return;
  }
  if (options_.has_fixed_list) {
    identify(entry, *response, cancel);
  }
  std::ranges::for_each(response->all_subscriptions, options_.on_subscriptions);
  take(response->gossip);
  knows_all_ = knows_all_ || (wants_all && response->member.id != options_.members.self().id);
}

void HealthGossip::identify(const MemberEntry& entry, const PingResponse& response, const Cancel& cancel) {
  Member member = response.member;
  member.url = entry.member.url;
  if (member.id == options_.members.self().id) {
    options_.members.remove_if([&](const Member& other) { return other.url == member.url; });
    return;
  }
  options_.members.add(member);
  if (response.registrations != options_.names.digest()) {
    std::ignore = exchange_names(options_.names, *entry.client, cancel);
  }
}

PingResponse HealthGossip::handle(const Ping& request) {
  take(request.gossip);
  if (!request.url.empty()) {
    const MutexLock lock(mutex_);
    urls_to_check_.insert(request.url);
  }
  return {.member = options_.members.self(),
          .gossip = gossip_from(request.first_id, request.wants_all ? SIZE_MAX : request.count),
          .registrations = options_.names.digest(),
          .all_subscriptions =
              request.wants_all ? options_.directory.all_subscriptions() : std::vector<Subscriptions>()};
}

Gossip HealthGossip::gossip_from(MemberId first_id, std::size_t count) {
  Gossip gossip{.subscriptions = options_.own_subscriptions()};
  MemberHealth own = options_.own_health();
  own.subscriptions_version = gossip.subscriptions.version;
  gossip.health = options_.directory.health_to_gossip(own, first_id, count);
  const MutexLock lock(mutex_);
  gossip.suspects = suspects_;
  return gossip;
}

void HealthGossip::take(const Gossip& gossip) {
  options_.on_subscriptions(gossip.subscriptions);
  options_.directory.merge(gossip.health);
  const MutexLock lock(mutex_);
  ids_to_check_.insert_range(gossip.suspects);
  for (const MemberHealth& health : gossip.health) {
    if (health.subscriptions_version > options_.directory.version_of(health.id)) {
      ids_to_check_.insert(health.id);
    }
  }
}

}  // namespace feedline::cluster
