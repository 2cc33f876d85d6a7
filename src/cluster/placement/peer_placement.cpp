#include "cluster/placement/peer_placement.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline::cluster {
namespace {

/// A folder has 4,096 batches: enough to spread one of millions of files over a thousand members, and few
/// enough that neighbours in its listing travel together.
constexpr unsigned kBatchBits = 12;

constexpr std::size_t kMaxEarlierOwners = 3;

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

struct MemberScore {
  std::size_t rank_in_zone = 0;
  double score = 0;  // The lowest wins.
  std::size_t position = 0;

  auto operator<=>(const MemberScore&) const = default;
};

/// A score is exponentially distributed with the member's capacity as its rate, so each member wins in
/// proportion to its capacity. Nothing unless it is below `limit`.
std::optional<double> score_below(const Member& member, PlacementKey placement_key, double limit) {
  const std::uint64_t hash = hash64(bytes_of(placement_key), member.id);
  const double uniform = (static_cast<double>(hash >> 12U) + 0.5) * 0x1p-52;
  const auto capacity = static_cast<double>(std::max(member.capacity, 1UL));
  // -log(x) is at least 1 - x, which spares nearly all members of a large cluster the logarithm.
  if (1 - uniform > limit * capacity) {
    return std::nullopt;
  }
  const double score = -std::log(uniform) / capacity;
  return score < limit ? std::optional(score) : std::nullopt;
}

}  // namespace

PlacementKey placement_key_of(const Object& object, std::uint64_t chunk) {
  const std::uint64_t name = hash64(object.name());
  const std::uint64_t in_folder = hash64(parent_prefix(object.key), hash64(object.origin));
  return object.is_small() ? hash64(pack(name >> (64 - kBatchBits)), in_folder)
                           : hash64(pack(name, chunk / kChunksPerGroup), in_folder);
}

PlacementKey placement_key_of_listing(std::string_view origin, std::string_view prefix) {
  return hash64(prefix, hash64(origin));
}

std::vector<std::size_t> rank_members(std::span<const Member> members, PlacementKey placement_key,
                                      std::size_t count) {
  std::map<std::string_view, std::vector<MemberScore>> best_by_zone;
  auto zone = best_by_zone.end();
  for (std::size_t position = 0; position < members.size() && count > 0; ++position) {
    const Member& member = members[position];
    if (zone == best_by_zone.end() || zone->first != member.zone) {
      zone = best_by_zone.try_emplace(member.zone).first;
    }
    std::vector<MemberScore>& best = zone->second;
    if (const auto score =
            score_below(member, placement_key, best.size() < count ? kNoLimit : best.back().score)) {
      const MemberScore entry{.score = *score, .position = position};
      best.insert(std::ranges::upper_bound(best, entry), entry);
      best.resize(std::min(best.size(), count));
    }
  }
  std::vector<MemberScore> all;
  for (auto& [name, best] : best_by_zone) {
    for (std::size_t rank = 0; rank < best.size(); ++rank) {
      best[rank].rank_in_zone = rank;
    }
    all.append_range(best);
  }
  std::ranges::sort(all);
  std::vector<std::size_t> positions(std::min(count, all.size()));
  std::ranges::transform(std::span(all).first(positions.size()), positions.begin(), &MemberScore::position);
  return positions;
}

std::vector<std::size_t> earlier_owners(std::span<const Member> members, PlacementKey placement_key,
                                        std::size_t next_in_rank) {
  std::vector<std::size_t> positions = rank_members(members, placement_key, next_in_rank + 1);
  WallTime oldest = WallTime::max();
  for (const std::size_t position : positions) {
    oldest = std::min(oldest, members[position].born);
  }
  // The owner before a member was born is the best of those that are older.
  while (positions.size() <= kMaxEarlierOwners) {
    std::optional<MemberScore> best;
    for (std::size_t position = 0; position < members.size(); ++position) {
      if (members[position].born >= oldest) {
        continue;
      }
      if (const auto score = score_below(members[position], placement_key, best ? best->score : kNoLimit)) {
        best = MemberScore{.score = *score, .position = position};
      }
    }
    if (!best) {
      break;
    }
    positions.push_back(best->position);
    oldest = members[best->position].born;
  }
  return positions.empty() ? positions : std::vector(positions.begin() + 1, positions.end());
}

}  // namespace feedline::cluster
