#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "cluster/placement/peer_placement.h"
#include "cluster/rpc/peer_client.h"

namespace feedline::cluster {

/// Another member, or with no link, this one.
struct Peer {
  MemberId id = 0;
  std::shared_ptr<PeerClient> client;
};

/// Who is in the cluster, and which of them answer. This member always is. Thread-safe.
class MemberList {
 public:
  /// The members that were up at one moment. Places are among these.
  struct Snapshot {
    std::vector<Member> members;
    std::vector<Peer> peers;  ///< In the same order.

    [[nodiscard]] std::vector<Peer> ranked(PlacementKey placement_key, std::size_t count) const;
    [[nodiscard]] std::vector<Peer> earlier_owners(PlacementKey placement_key,
                                                   std::size_t next_in_rank) const;
  };

  /// What is known of one address. Its member's ID is 0 if it has never said who it is.
  struct MemberEntry {
    Member member;
    std::shared_ptr<PeerClient> client;
  };

  MemberList(Member self, const Cipher& cipher, MemoryBudget& buffers, std::string ca_file);

  [[nodiscard]] const Member& self() const { return self_; }

  /// An address has one member, and a member one address. With a `problem`, the member is never asked.
  void add(const Member& member, const std::string& problem = "");
  void remove_if(const std::function<bool(const Member&)>& is_gone);

  std::vector<MemberEntry> entries();
  std::shared_ptr<const Snapshot> snapshot();

  /// Null unless it is another member, and up.
  std::shared_ptr<PeerClient> client_for(MemberId id);

  /// Calls `work` for each other member that is up, side by side. Returns a line for each that is down or has
  /// failed.
  std::vector<std::string> for_each_peer(const std::function<Result<>(PeerClient& client)>& work);

 private:
  const Member self_;
  std::atomic<std::uint64_t> status_changes_ = 0;
  const PeerClient::SharedState client_state_;

  Mutex mutex_;                                 // Guards all of the below.
  std::map<std::string, MemberEntry> entries_;  // By address.
  std::shared_ptr<const Snapshot> snapshot_;
  std::uint64_t snapshot_status_changes_ = 0;
};

}  // namespace feedline::cluster
