#include <algorithm>
#include <deque>
#include <random>

#include "cluster/membership/health_gossip.h"
#include "scenarios.h"

namespace feedline::simulation {
namespace {

using cluster::HealthGossip;
using cluster::MemberDirectory;
using cluster::MemberHealth;

/// Long enough for the ages to settle in the largest cluster.
constexpr Duration kGossipTime = 8min;
constexpr std::size_t kScrapedMembers = 48;

MemberHealth health_now(const cluster::Member& member) {
  return {.id = member.id,
          .subscriptions_version = 1ULL << 60U,
          .used_bytes = member.capacity / 2,
          .hit_bytes = kGiB,
          .peer_bytes = kGiB,
          .fetched_bytes = kGiB,
          .shared_bytes = kGiB};
}

}  // namespace

GossipResult simulate_gossip(std::span<const cluster::Member> members, std::uint64_t seed) {
  SimulatedClock clock;
  std::vector<MemberHealth> at_start(members.size());
  std::ranges::transform(members, at_start.begin(), health_now);
  std::deque<MemberDirectory> directories;
  for (std::size_t index = 0; index < members.size(); ++index) {
    directories.emplace_back(clock).merge(at_start);
  }
  const auto health_of = [&](std::size_t sender, cluster::MemberId first_id) {
    return directories[sender].health_to_gossip(health_now(members[sender]), first_id);
  };
  const Cipher cipher("token");
  const cluster::Gossip gossip{.health = health_of(0, 0)};
  const std::size_t exchange_bytes =
      cluster::encrypt_message(cipher, "", cluster::Ping{.gossip = gossip}).size() +
      cluster::encrypt_message(cipher, "", cluster::PingResponse{.member = members.front(), .gossip = gossip})
          .size();

  std::mt19937_64 random(seed);
  std::uint64_t calls = 0;
  for (; clock.elapsed < kGossipTime; ++calls) {
    clock.elapsed += HealthGossip::kInterval / members.size();
    const std::size_t caller = calls % members.size();
    const std::size_t callee = (caller + 1 + (random() % (members.size() - 1))) % members.size();
    const cluster::MemberId first_id = random();
    directories[callee].merge(health_of(caller, first_id));
    directories[caller].merge(health_of(callee, first_id));
  }

  std::vector<Duration> ages;
  for (std::size_t index = 0; index < std::min(members.size(), kScrapedMembers); ++index) {
    for (const cluster::Member& other : members) {
      if (other.id != members[index].id) {
        ages.push_back(directories[index].health_of(other.id).value_or({}).age);
      }
    }
  }
  std::ranges::sort(ages);
  const double calls_per_second =
      static_cast<double>(calls) / static_cast<double>(members.size()) / to_seconds(kGossipTime);
  return {.calls_per_second = calls_per_second,
          .bytes_per_second = calls_per_second * static_cast<double>(exchange_bytes),
          .median_age_seconds = to_seconds(ages[ages.size() / 2])};
}

}  // namespace feedline::simulation
