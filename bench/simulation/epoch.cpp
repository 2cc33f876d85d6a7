#include <algorithm>
#include <map>
#include <ranges>

#include "cluster/membership/member_snapshot.h"
#include "scenarios.h"

namespace feedline::simulation {
namespace {

using cluster::Member;
using cluster::MemberSnapshot;
using cluster::Peer;

constexpr std::uint64_t kFolders = 101;
constexpr std::uint64_t kFilesPerMember = 2 * kFolders;

/// The cluster as the first member of a zone sees it.
MemberSnapshot seen_from(std::span<const Member> all, const std::string& zone,
                         const std::string& lost_zone = "") {
  std::vector members(all.begin(), all.end());
  std::ranges::stable_sort(members, {},
                           [&](const Member& member) { return std::pair(member.zone != zone, member.zone); });
  std::vector<Peer> peers;
  peers.reserve(members.size());
  for (const Member& member : members) {
    peers.push_back({.id = member.id, .is_up = member.zone != lost_zone});
  }
  return {std::move(members), std::move(peers)};
}

cluster::PlacementKey key_of_file(std::uint64_t number) {
  const Object file{
      .origin = "s3://images", .key = format_text("class-{}/{}.jpg", number % kFolders, number), .size = 1};
  return cluster::placement_key_of(file, 0);
}

double share(std::uint64_t count, std::uint64_t of) {
  return static_cast<double>(count) / static_cast<double>(of);
}

}  // namespace

EpochResult simulate_epoch(std::span<const Member> members) {
  std::map<std::string, MemberSnapshot> zones;
  std::map<cluster::MemberId, std::uint64_t> sent;
  std::uint64_t between_peers = 0;
  std::uint64_t between_zones = 0;
  const std::uint64_t files = kFilesPerMember * members.size();
  for (std::uint64_t number = 0; number < files; ++number) {
    const Member& reader = members[number / kFilesPerMember];
    if (!zones.contains(reader.zone)) {
      zones[reader.zone] = seen_from(members, reader.zone);
    }
    const MemberSnapshot& snapshot = zones[reader.zone];
    const cluster::PlacementKey key = key_of_file(number);
    const Peer owner = snapshot.ranked(key, 1).front();
    const Peer supplier = owner.is_in_own_zone ? owner : snapshot.zone_owner(key);
    if (supplier.id != reader.id) {
      ++sent[supplier.id];
      ++between_peers;
    }
    if (supplier.id != owner.id) {
      ++sent[owner.id];
      ++between_peers;
      ++between_zones;
    }
  }
  return {.between_peers = share(between_peers, files),
          .between_zones = share(between_zones, files),
          .most_sent = share(std::ranges::max(sent | std::views::values), kFilesPerMember)};
}

ZoneLossResult simulate_zone_loss(std::span<const Member> members) {
  constexpr std::uint64_t kSampledFiles = 50'000;
  const std::string& own_zone = members.front().zone;
  const std::string& lost_zone = members.back().zone;
  std::vector left(members.begin(), members.end());
  std::erase_if(left, [&](const Member& member) { return member.zone == lost_zone; });
  const MemberSnapshot before = seen_from(members, own_zone);
  const MemberSnapshot while_absent = seen_from(members, own_zone, lost_zone);
  const MemberSnapshot afterwards = seen_from(left, own_zone);

  std::uint64_t lost_owners = 0;
  std::uint64_t lost_files = 0;
  std::uint64_t moved = 0;
  std::uint64_t copied = 0;
  for (std::uint64_t number = 0; number < kSampledFiles; ++number) {
    const cluster::PlacementKey key = key_of_file(number);
    const std::vector<Peer> holders = before.ranked(key, 2);
    const auto is_lost = [&](const Peer& holder) { return !while_absent.find(holder.id)->is_up; };
    const auto is_new = [&](const Peer& target) {
      return !std::ranges::contains(holders, target.id, &Peer::id);
    };
    lost_owners += is_lost(holders.front()) ? 1 : 0;
    lost_files += std::ranges::all_of(holders, is_lost) ? 1 : 0;
    moved += std::ranges::count_if(while_absent.ranked_with_absent(key, 2), is_new);
    copied += std::ranges::count_if(afterwards.ranked_with_absent(key, 2), is_new);
  }
  return {.lost_with_one_replica = share(lost_owners, kSampledFiles),
          .lost_with_two_replicas = share(lost_files, kSampledFiles),
          .moved_while_absent = share(moved, kSampledFiles),
          .copied_by_repair = share(copied, kSampledFiles)};
}

}  // namespace feedline::simulation
