// This folder moves chunks and listings between members. PeerFetcher, below, and SharedListings request them,
// and ChunkServer and ListingServer serve them. replication.cpp places the replicas of a preload, and
// ReplicaRepair restores them.
//
// A member requests chunks from their owner, which has them, or fetches them, or refers to a member that has
// them. If the owner is in another zone, the request goes through the member with the best rank in this zone.
// If the owner is down, the next in rank stands in. The owner itself tries the earlier owners, and then the
// source. A member waits only for one of a better rank, or for one that asked the owner before it did, so no
// two members wait for each other.
#pragma once

#include "cluster/data/chunk_batcher.h"
#include "cluster/data/probe_sampler.h"
#include "cluster/notices/own_subscriptions.h"
#include "disk_cache/disk_cache.h"
#include "sources/address/caller.h"
#include "view/cluster_plugin.h"

namespace feedline::cluster {

/// Fetches chunks from peers, and places chunks on them, for one identity. Thread-safe.
class PeerFetcher : public ViewPeers {
 public:
  struct Context {
    MemberList& members;
    MemberDirectory& directory;
    OwnSubscriptions& subscriptions;
    DiskCache& disk_cache;
    const Limits& limits;
  };

  PeerFetcher(const Context& context, const SourceIdentity& identity, Source& source);

  Scheduler& scheduler() override { return scheduler_; }
  [[nodiscard]] bool is_owner(const Object& object, std::uint64_t chunk) const override;
  [[nodiscard]] bool is_likely_at_owner(const Object& object) const override;
  Result<bool> fetch_from_peers(PeerFetch& fetch) override;
  OwnerStatus prefetch_at_owner(const Object& object, ChunkRange range, const AdmissionOptions& admission,
                                const Cancel& cancel) override;
  IsAssigned share_prefetch(const std::string& prefix, bool is_tree,
                            std::function<bool()> is_reading) override;
  bool place_elsewhere(const Object& object, ChunkRange range, const AdmissionOptions& admission,
                       const PeerFetchOptions& options, const Cancel& cancel) override;
  void hand_over(const Object& object, ChunkRange range, const std::string& protected_prefix,
                 const Cancel& cancel) override;
  Result<Fetcher::FetchStatus> replicate(Fetcher& fetcher, const Object& object, ChunkRange range,
                                         const AdmissionOptions& admission, PeerFetchOptions options,
                                         const Cancel& cancel) override;

 private:
  Result<bool> ask_in_order(PeerFetch& fetch);
  Result<> ask_earlier_owners(const MemberSnapshot& snapshot, PlacementKey placement_key, PeerFetch& fetch);

  // These return the refusal that ended the fetch early. Without one, either all chunks have arrived or the
  // peer has failed.
  Result<MaybeRefusal> fetch_from_owner(const Peer& owner, PeerFetch& fetch, MissPolicy miss_policy);
  Result<MaybeRefusal> request_chunks(const Peer& peer, PeerFetch& fetch, MissPolicy miss_policy,
                                      bool may_refer = false);
  Result<MaybeRefusal> request_alone(PeerClient& client, PeerFetch& fetch, MissPolicy miss_policy,
                                     bool may_refer);

  WantedChunks want_of(const PeerFetch& fetch, MissPolicy miss_policy, bool may_refer,
                       bool may_presign = true);

  /// Asks a peer to store chunks as a replica, and returns its refusal, if any. Fails if the peer does.
  Result<MaybeRefusal> request_replica(PeerClient& client, const Object& object, ChunkRange range,
                                       const AdmissionOptions& admission, const PeerFetchOptions& options,
                                       const Cancel& cancel);

  Result<Fetcher::FetchStatus> replicate_here(Fetcher& fetcher, const Object& object, ChunkRange range,
                                              const AdmissionOptions& admission,
                                              const PeerFetchOptions& options, const Cancel& cancel);

  /// Returns nothing if the peer has failed.
  Result<std::optional<Fetcher::FetchStatus>> replicate_to(PeerClient& client, Fetcher& fetcher,
                                                           const Object& object, ChunkRange range,
                                                           const AdmissionOptions& admission,
                                                           PeerFetchOptions options, const Cancel& cancel);

  MemberList& members_;
  MemberDirectory& directory_;
  OwnSubscriptions& subscriptions_;
  DiskCache& disk_cache_;
  const WireIdentity identity_;
  Source& source_;
  ChunkBatcher batcher_;
  ProbeSampler probes_;
  RequestWindow window_;
  std::atomic<unsigned> peer_count_ = 1;  // As of the last fetch.
  std::atomic<unsigned> hits_at_owners_ = 0;
  std::atomic<bool> last_prefetch_was_cached_ = false;
  Scheduler scheduler_;
};

}  // namespace feedline::cluster
