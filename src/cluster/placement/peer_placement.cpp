#include "cluster/placement/peer_placement.h"

#include <algorithm>
#include <cmath>

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline::cluster {
namespace {

/// A folder has 4,096 batches: enough to spread one of millions of files over a thousand members, and few
/// enough that neighbours in its listing travel together.
constexpr unsigned kBatchBits = 12;

constexpr std::size_t kMaxEarlierOwners = 3;

struct MemberScore {
  double score;  // The lowest wins.
  std::size_t position;
};

/// A score is exponentially distributed with the member's capacity as its rate, so each member wins in
/// proportion to its capacity.
std::vector<MemberScore> score_members(std::span<const Member> members, PlacementKey placement_key) {
  std::vector<MemberScore> scores;
  scores.reserve(members.size());
  for (const Member& member : members) {
    const std::uint64_t hash = hash64(bytes_of(placement_key), member.id);
    const double uniform = (static_cast<double>(hash >> 12U) + 0.5) * 0x1p-52;
    const double score = -std::log(uniform) / static_cast<double>(std::max(member.capacity, 1UL));
    scores.push_back({.score = score, .position = scores.size()});
  }
  return scores;
}

}  // namespace

PlacementKey placement_key_of(const Object& object, std::uint64_t chunk) {
  const std::uint64_t name = hash64(object.name());
  const std::uint64_t in_folder = hash64(parent_prefix(object.key), hash64(object.origin));
  return object.is_small() ? hash64(pack(name >> (64 - kBatchBits)), in_folder)
                           : hash64(pack(name, chunk / kChunksPerGroup), in_folder);
}

PlacementKey placement_key_of_listing(std::string_view origin, std::string_view prefix) {
  return hash64(parent_prefix(prefix), hash64(origin));
}

std::vector<std::size_t> rank_members(std::span<const Member> members, PlacementKey placement_key,
                                      std::size_t count) {
  std::vector<MemberScore> scores = score_members(members, placement_key);
  const std::span<MemberScore> best(scores.data(), std::min(count, scores.size()));
  std::ranges::partial_sort(scores, scores.begin() + std::ssize(best), {}, &MemberScore::score);
  std::vector<std::size_t> positions(best.size());
  std::ranges::transform(best, positions.begin(), &MemberScore::position);
  return positions;
}

std::vector<std::size_t> earlier_owners(std::span<const Member> members, PlacementKey placement_key,
                                        std::size_t next_in_rank) {
  std::vector<MemberScore> scores = score_members(members, placement_key);
  std::vector<std::size_t> positions;
  WallTime oldest = WallTime::max();
  for (bool is_owner = true; !scores.empty() && positions.size() < kMaxEarlierOwners; is_owner = false) {
    const auto best = std::ranges::min_element(scores, {}, &MemberScore::score);
    oldest = std::min(oldest, members[best->position].born);
    if (!is_owner) {
      positions.push_back(best->position);
    }
    scores.erase(best);
    std::erase_if(scores, [&](const MemberScore& entry) {
      return positions.size() >= next_in_rank && members[entry.position].born >= oldest;
    });
  }
  return positions;
}

}  // namespace feedline::cluster
