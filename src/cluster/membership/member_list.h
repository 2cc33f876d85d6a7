// This folder holds what members know of each other. MemberList, below, has the members and which of them are
// up. ReplicatedNames has the named sources and tables that all members share, and InvalidationSender tells
// the others about changed objects.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "cluster/placement/peer_placement.h"
#include "cluster/rpc/peer_client.h"

namespace feedline::cluster {

/// A member and the client for it. The client is null for this member itself.
struct Peer {
  MemberId id = 0;
  std::shared_ptr<PeerClient> client;
};

/// The members of the cluster, and which of them are up. This member always is. Thread-safe.
class MemberList {
 public:
  /// The members that were up at one moment. Placement chooses among these.
  struct Snapshot {
    std::vector<Member> members;
    std::vector<Peer> peers;  ///< In the same order.

    [[nodiscard]] std::vector<Peer> ranked(PlacementKey placement_key, std::size_t count) const;
    [[nodiscard]] std::vector<Peer> earlier_owners(PlacementKey placement_key,
                                                   std::size_t next_in_rank) const;
  };

  /// What is known of one URL. The member's ID is 0 until the member has identified itself.
  struct MemberEntry {
    Member member;
    std::shared_ptr<PeerClient> client;
  };

  MemberList(Member self, const Cipher& cipher, MemoryBudget& buffers, std::string ca_file);

  [[nodiscard]] const Member& self() const { return self_; }

  /// Adds a member, replacing any entry with the same URL or ID. With a `problem`, the member stays down for
  /// good.
  void add(const Member& member, const std::string& problem = "");
  void remove_if(const std::function<bool(const Member&)>& is_gone);

  std::vector<MemberEntry> entries();
  std::shared_ptr<const Snapshot> snapshot();

  /// Returns null unless `id` is a peer that is up.
  std::shared_ptr<PeerClient> client_for(MemberId id);

  /// Calls `work` in parallel for each peer that is up. Returns a line of text for each peer that is down or
  /// has failed.
  std::vector<std::string> for_each_peer(const std::function<Result<>(PeerClient& client)>& work);

 private:
  const Member self_;
  std::atomic<std::uint64_t> status_changes_ = 0;
  const PeerClient::SharedState client_state_;

  Mutex mutex_;
  std::map<std::string, MemberEntry> entries_ FL_GUARDED_BY(mutex_);  // By URL.
  std::shared_ptr<const Snapshot> snapshot_ FL_GUARDED_BY(mutex_);
  std::uint64_t snapshot_status_changes_ FL_GUARDED_BY(mutex_) = 0;  // As of snapshot_.
};

}  // namespace feedline::cluster
