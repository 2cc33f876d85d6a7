#pragma once

#include "base/mutex.h"
#include "cluster/rpc/peer_messages.h"
#include "metadata/listing_peers.h"

namespace feedline::cluster {

/// Has a member list its part of a preload by itself, since no other member needs those folders now. The
/// listings go to their owners in batches, for later readers. Thread-safe.
class PartListings final : public ListingPeers {
 public:
  /// `shared_folders` are those of the PreloadJob.
  PartListings(ListingPeers& shared, std::optional<std::vector<std::string>> shared_folders)
      : shared_(shared), shared_folders_(std::move(shared_folders)) {}

  Response get_listing(const SourceIdentity& identity, const std::string& prefix, const Request& request,
                       const Cancel& cancel) override;
  void put_listings(const SourceIdentity& identity, const Listings& listings, const Cancel& cancel) override;

  /// Sends the listings that are waiting.
  void flush(const Cancel& cancel);

 private:
  ListingPeers& shared_;
  const std::optional<std::vector<std::string>> shared_folders_;

  Mutex mutex_;
  SourceIdentity identity_ FL_GUARDED_BY(mutex_);
  Listings waiting_ FL_GUARDED_BY(mutex_);
  std::uint64_t waiting_bytes_ FL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline::cluster
