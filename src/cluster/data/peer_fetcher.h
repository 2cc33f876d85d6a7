// This folder moves chunks and listings between members. PeerFetcher, below, and SharedListings request them,
// and PeerServer serves them. replication.cpp places the replicas of a preload, and ReplicaRepair restores
// them.
//
// A member requests chunks from their owner, which has them, or fetches them, or refers to a member that has
// them. If the owner is down, the next in rank is the owner. The owner itself tries the earlier owners, and
// then the source. A member waits only for one of a better rank, or for one that asked the owner before it
// did, so no two members wait for each other.
#pragma once

#include "cluster/data/small_object_batcher.h"
#include "disk_cache/disk_cache.h"
#include "sources/address/caller.h"
#include "view/cluster_plugin.h"

namespace feedline::cluster {

/// Fetches chunks from peers, and places chunks on them, for one identity. Thread-safe.
class PeerFetcher : public ViewPeers {
 public:
  PeerFetcher(MemberList& members, DiskCache& disk_cache, const Limits& limits,
              const SourceIdentity& identity, Source& source);

  Scheduler& scheduler() override { return scheduler_; }
  [[nodiscard]] bool is_owner(const Object& object, std::uint64_t chunk) const override;
  Result<bool> fetch_from_peers(PeerFetch& fetch) override;
  bool place_elsewhere(const Object& object, ChunkRange range, const AdmissionOptions& admission,
                       const PeerFetchOptions& options, const Cancel& cancel) override;
  void hand_over(const Object& object, ChunkRange range, const std::string& protected_prefix,
                 const Cancel& cancel) override;
  Result<Fetcher::FetchStatus> replicate(Fetcher& fetcher, const Object& object, ChunkRange range,
                                         const AdmissionOptions& admission, unsigned replicas,
                                         const Cancel& cancel) override;
  std::uint64_t local_share(const Object& object, unsigned replicas) override;

 private:
  Result<bool> ask_in_order(PeerFetch& fetch);

  // These return the refusal that ended the fetch early. Without one, either all chunks have arrived or the
  // peer has failed.
  Result<MaybeRefusal> fetch_from_owner(const Peer& owner, PeerFetch& fetch);
  Result<MaybeRefusal> fetch_if_cached(const Peer& peer, PeerFetch& fetch);
  Result<MaybeRefusal> request_chunks(PeerClient& client, PeerFetch& fetch, MissPolicy miss_policy);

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
  DiskCache& disk_cache_;
  const WireIdentity identity_;
  Source& source_;
  SmallObjectBatcher batcher_;
  RequestWindow window_;
  std::atomic<unsigned> peer_count_ = 1;  // As of the last fetch.
  Scheduler scheduler_;
};

}  // namespace feedline::cluster
