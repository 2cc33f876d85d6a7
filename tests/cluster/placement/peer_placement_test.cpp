#include "cluster/placement/peer_placement.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "support/scratch.h"

namespace feedline::cluster {
namespace {

std::vector<Member> members_with(std::initializer_list<std::uint64_t> capacities) {
  std::vector<Member> members;
  for (const std::uint64_t capacity : capacities) {
    members.push_back(
        {.id = members.size() + 1, .capacity = capacity * kGiB, .born = WallTime(members.size() * 1s)});
  }
  return members;
}

// Cached and pinned bytes lie where these have put them.
TEST(PeerPlacement, NeverChanges) {
  const Object small{.origin = "s3://data", .key = "train/cat.jpg", .version = "1", .size = 1000};
  const Object large{.origin = "s3://data", .key = "model.safetensors", .version = "1", .size = kGiB};
  EXPECT_EQ(placement_key_of(small, 0), 1306123898032567395U);
  EXPECT_EQ(placement_key_of(large, 7), 17179964554578172111U);
  EXPECT_EQ(placement_key_of(large, 8), 2490628525867103630U);

  const std::vector<Member> members = members_with({100, 200, 100, 400, 50});
  std::string ranks;
  for (PlacementKey placement_key = 0; placement_key < 8; ++placement_key) {
    for (const std::size_t position : rank_members(members, placement_key, members.size())) {
      ranks += std::to_string(position);
    }
    ranks += ' ';
  }
  EXPECT_EQ(ranks, "23014 32014 21430 31204 13402 30412 12340 41203 ");
}

TEST(PeerPlacement, FollowsTheCapacitiesAndMovesOnlyANewcomersShare) {
  const std::vector<Member> members = members_with({100, 200, 300, 400});
  std::array<int, 4> owned{};
  for (PlacementKey placement_key = 0; placement_key < 10'000; ++placement_key) {
    const std::size_t owner = rank_members(members, placement_key, 1).front();
    ++owned.at(owner);
    EXPECT_TRUE(owner == 3 || owner == rank_members(std::span(members).first(3), placement_key, 1).front());
  }
  for (std::size_t index = 0; index < owned.size(); ++index) {
    EXPECT_NEAR(owned.at(index), 1000.0 * static_cast<double>(index + 1), 200);
  }
}

TEST(PeerPlacement, PutsReplicasInDifferentZonesAndKeepsTheOwner) {
  const std::vector<Member> plain = members_with({1, 2, 3, 1, 2, 3, 1, 2});
  std::vector<Member> zoned = plain;
  for (Member& member : zoned) {
    member.zone = std::to_string(member.id % 3);
  }
  for (PlacementKey placement_key = 0; placement_key < 200; ++placement_key) {
    const std::vector<std::size_t> ranks = rank_members(zoned, placement_key, 3);
    EXPECT_EQ(ranks.front(), rank_members(plain, placement_key, 1).front());
    EXPECT_EQ((std::set{zoned[ranks[0]].zone, zoned[ranks[1]].zone, zoned[ranks[2]].zone}).size(), 3U);
    EXPECT_TRUE(std::ranges::equal(ranks, rank_members(zoned, placement_key, 8) | std::views::take(3)));
  }
}

TEST(PeerPlacement, FindsTheOwnerFromBeforeManyJoins) {
  std::vector<Member> members = members_with({1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1});
  for (Member& member : members) {
    member.born = member.id <= 2 ? WallTime() : WallTime(1h);
  }
  for (PlacementKey placement_key = 0; placement_key < 500; ++placement_key) {
    std::vector<std::size_t> asked = earlier_owners(members, placement_key, 1);
    asked.push_back(rank_members(members, placement_key, 1).front());
    EXPECT_TRUE(
        std::ranges::contains(asked, rank_members(std::span(members).first(2), placement_key, 1).front()));
  }
}

}  // namespace
}  // namespace feedline::cluster
