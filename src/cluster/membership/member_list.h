// This folder holds what members know of each other. MemberList, below, has the members and which of them are
// up. MemberDirectory has their health and their subscriptions, which HealthGossip spreads. ReplicatedNames
// has the named sources and tables that all members share.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "cluster/membership/member_snapshot.h"

namespace feedline::cluster {

/// The members of the cluster, and which of them are up. This member always is. Thread-safe.
class MemberList {
 public:
  /// What is known of one URL. The member's ID is 0 until the member has identified itself.
  struct MemberEntry {
    Member member;
    std::shared_ptr<PeerClient> client;
  };

  struct Options {
    const Cipher& cipher;
    MemoryBudget& buffers;
    std::string ca_file;
    Duration repair_after;  ///< How long an absent member remains the owner of its data.
  };

  MemberList(Member self, const Options& options);

  [[nodiscard]] const Member& self() const { return self_; }
  [[nodiscard]] Duration repair_after() const { return repair_after_; }
  PeerTraffic& traffic() { return traffic_; }

  /// Adds a member, replacing any entry with the same URL or ID. With a `problem`, the member stays down for
  /// good.
  void add(const Member& member, const std::string& problem = "");

  /// A member that is removed is absent, so it remains the owner of its data for a while. If it was only too
  /// busy to renew its lease, it goes on serving that data until a call to it fails.
  void remove_if(const std::function<bool(const Member&)>& is_gone);

  std::vector<MemberEntry> entries();

  /// The peers that are up, down or absent, with those of one zone side by side.
  std::vector<MemberId> peer_ids();

  /// Whether there is a peer whose ID is unknown, as that of another protocol is.
  bool has_unidentified_peer();

  std::shared_ptr<const MemberSnapshot> snapshot();

  /// Returns null unless `id` is a peer that is up.
  std::shared_ptr<PeerClient> client_for(MemberId id);

  /// Calls `work` in parallel for each peer that is up. Returns a line of text for each peer that is down or
  /// has failed.
  std::vector<std::string> for_each_peer(const std::function<Result<>(PeerClient& client)>& work);

 private:
  struct RemovedMember {
    MemberEntry entry;
    Instant time;
  };

  void update_snapshot() FL_REQUIRES(mutex_);

  const Member self_;
  const Duration repair_after_;
  std::atomic<std::uint64_t> status_changes_ = 0;
  PeerTraffic traffic_;
  SilenceLimit silence_limit_;
  const PeerClient::SharedState client_state_;

  Mutex mutex_;
  std::map<std::string, MemberEntry> entries_ FL_GUARDED_BY(mutex_);  // By URL.
  std::map<MemberId, RemovedMember> removed_ FL_GUARDED_BY(mutex_);
  std::shared_ptr<const MemberSnapshot> snapshot_ FL_GUARDED_BY(mutex_);
  std::vector<MemberId> peer_ids_ FL_GUARDED_BY(mutex_);             // As of snapshot_.
  std::uint64_t snapshot_status_changes_ FL_GUARDED_BY(mutex_) = 0;  // As of snapshot_.
  Instant snapshot_expires_ FL_GUARDED_BY(mutex_);                   // When an absence becomes too long.
};

}  // namespace feedline::cluster
