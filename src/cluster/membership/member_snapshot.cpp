#include "cluster/membership/member_snapshot.h"

#include <algorithm>
#include <ranges>

namespace feedline::cluster {

MemberSnapshot::MemberSnapshot(std::vector<Member> members, std::vector<Peer> peers)
    : members_(std::move(members)), peers_(std::move(peers)) {
  for (std::size_t position = 0; position < members_.size(); ++position) {
    Peer& peer = peers_[position];
    peer.is_in_own_zone = members_[position].zone == members_.front().zone;
    positions_[peer.id] = position;
    up_count_ += peer.is_up ? 1 : 0;
    if (peer.is_up && peer.is_in_own_zone) {
      up_in_own_zone_.push_back({.id = peer.id, .capacity = members_[position].capacity});
    }
  }
}

const Peer* MemberSnapshot::find(MemberId id) const {
  const auto position = positions_.find(id);
  return position == positions_.end() ? nullptr : &peers_[position->second];
}

std::vector<Peer> MemberSnapshot::ranked_with_absent(PlacementKey placement_key, std::size_t count) const {
  return peers_at(rank_members(members_, placement_key, count));
}

std::vector<Peer> MemberSnapshot::ranked(PlacementKey placement_key, std::size_t count) const {
  for (std::size_t considered = count;; considered *= 2) {
    std::vector<Peer> peers = ranked_with_absent(placement_key, considered);
    std::erase_if(peers, std::not_fn(&Peer::is_up));
    if (peers.size() >= std::min(count, up_count_)) {
      peers.resize(std::min(count, peers.size()));
      return peers;
    }
  }
}

std::vector<Peer> MemberSnapshot::earlier_owners(PlacementKey placement_key, std::size_t next_in_rank) const {
  std::vector<Peer> peers = peers_at(cluster::earlier_owners(members_, placement_key, next_in_rank));
  std::erase_if(peers, std::not_fn(&Peer::is_up));
  return peers;
}

Peer MemberSnapshot::zone_owner(PlacementKey placement_key) const {
  return *find(up_in_own_zone_[rank_members(up_in_own_zone_, placement_key, 1).front()].id);
}

MemberSnapshot MemberSnapshot::subset(std::span<const MemberId> ids) const {
  std::vector<Member> members{members_.front()};
  std::vector<Peer> peers{peers_.front()};
  for (const MemberId id : ids) {
    if (const Peer* peer = find(id); peer != nullptr && peer->is_up && id != peers_.front().id) {
      members.push_back(members_[positions_.at(id)]);
      peers.push_back(*peer);
    }
  }
  return {std::move(members), std::move(peers)};
}

std::vector<Peer> MemberSnapshot::peers_at(const std::vector<std::size_t>& positions) const {
  return positions | std::views::transform([&](std::size_t position) { return peers_[position]; }) |
         std::ranges::to<std::vector>();
}

}  // namespace feedline::cluster
