#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "cluster/placement/peer_placement.h"
#include "cluster/rpc/peer_client.h"

namespace feedline::cluster {

/// A member and the client for it. The client is null for this member itself.
struct Peer {
  MemberId id = 0;
  std::shared_ptr<PeerClient> client;
  bool is_up = true;
  bool is_in_own_zone = true;
};

/// The members that owned data at one moment: those that were up, and those that had only just gone. While a
/// member is absent, the next in rank stands in for it.
class MemberSnapshot {
 public:
  MemberSnapshot() = default;

  /// The two are in the same order, and this member is the first.
  MemberSnapshot(std::vector<Member> members, std::vector<Peer> peers);

  [[nodiscard]] const std::vector<Member>& members() const { return members_; }
  [[nodiscard]] const std::vector<Peer>& peers() const { return peers_; }
  [[nodiscard]] std::size_t up_count() const { return up_count_; }

  /// Null if there is no such member.
  [[nodiscard]] const Peer* find(MemberId id) const;

  /// The first in rank, up or not.
  [[nodiscard]] std::vector<Peer> ranked_with_absent(PlacementKey placement_key, std::size_t count) const;

  // These give only members that are up.
  [[nodiscard]] std::vector<Peer> ranked(PlacementKey placement_key, std::size_t count) const;
  [[nodiscard]] std::vector<Peer> earlier_owners(PlacementKey placement_key, std::size_t next_in_rank) const;

  /// The member that gets the data for this member's zone, if the owner is in another one.
  [[nodiscard]] Peer zone_owner(PlacementKey placement_key) const;

  /// This member, and those of `ids` that are up.
  [[nodiscard]] MemberSnapshot subset(std::span<const MemberId> ids) const;

 private:
  [[nodiscard]] std::vector<Peer> peers_at(const std::vector<std::size_t>& positions) const;

  std::vector<Member> members_;
  std::vector<Peer> peers_;
  std::size_t up_count_ = 0;
  std::unordered_map<MemberId, std::size_t> positions_;
  std::vector<Member> up_in_own_zone_;
};

}  // namespace feedline::cluster
