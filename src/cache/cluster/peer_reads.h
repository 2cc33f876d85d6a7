// Gets chunks from other members.
//
// A reader asks their owner, which has them, or gets them, or refers to a member that has. If the owner is
// down, the next in rank is the owner. The owner itself asks those who owned the place before, and then the
// source. A member waits only for one of a better rank, or for one that asked the owner before it did, so no
// two wait for each other.
#pragma once

#include "cache/cluster/batches.h"
#include "cache/cluster_plugin.h"
#include "cache/store/store.h"
#include "sources/access.h"

namespace feedline::cluster {

/// Reads for one identity. Thread-safe.
class PeerReads : public ViewPeers {
 public:
  PeerReads(Roster& roster, Store& store, const Identity& identity, Source& source);

  [[nodiscard]] bool is_owner(const Object& object, std::uint64_t chunk) const override;
  Result<bool> fetch_from_peers(PeerFetch& fetch) override;
  bool place_elsewhere(const Object& object, Run run, const Claim& claim, const PeerFetchOptions& options,
                       const Cancel& cancel) override;
  void hand_over(const Object& object, Run run, const std::string& spared, const Cancel& cancel) override;
  Result<Fetcher::Outcome> replicate(Fetcher& fetcher, const Object& object, Run run, const Claim& claim,
                                     unsigned replicas, const Cancel& cancel) override;
  std::uint64_t own_share(const Object& object, unsigned replicas) override;

 private:
  // These return the refusal that has ended the fetch early. With none, all has arrived or the member has
  // failed.
  Result<std::optional<Refusal>> ask_owner(const Peer& owner, PeerFetch& fetch);
  Result<std::optional<Refusal>> look(const Peer& peer, PeerFetch& fetch);
  Result<std::optional<Refusal>> ask(Link& link, PeerFetch& fetch, Effort effort);

  /// Has another member keep chunks, and returns its refusal, if any. Fails if the member does.
  Result<std::optional<Refusal>> ask_to_keep(Link& link, const Object& object, Run run, const Claim& claim,
                                             const PeerFetchOptions& options, const Cancel& cancel);

  Result<Fetcher::Outcome> replicate_here(Fetcher& fetcher, const Object& object, Run run, const Claim& claim,
                                          const PeerFetchOptions& options, const Cancel& cancel);

  /// Returns nothing if the member has failed.
  Result<std::optional<Fetcher::Outcome>> replicate_to(Link& link, Fetcher& fetcher, const Object& object,
                                                       Run run, const Claim& claim, PeerFetchOptions options,
                                                       const Cancel& cancel);

  Roster& roster_;
  Store& store_;
  const Reader reader_;
  Source& source_;
  Batches batches_;
};

}  // namespace feedline::cluster
