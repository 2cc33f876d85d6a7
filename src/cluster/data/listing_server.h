#pragma once

#include "cluster/data/fan_out_tree.h"
#include "cluster/data/shared_listings.h"
#include "cluster/data/view_resolver.h"
#include "cluster/rpc/peer_response_writer.h"

namespace feedline::cluster {

/// Serves the requests of peers for listings. Thread-safe. Its calls fail only if the response can't be sent.
class ListingServer {
 public:
  ListingServer(ListingCache& listings, SharedListings& shared, ViewResolver& view_resolver)
      : listings_(listings), shared_(shared), view_resolver_(view_resolver) {}

  Result<> handle(const GetListing& request, PeerResponseWriter& writer);
  Result<> handle(const CopyListing& request, PeerResponseWriter& writer);
  Result<> handle(const PutListings& request, PeerResponseWriter& writer);

 private:
  TimedListing find(const WireIdentity& identity, const std::string& prefix);

  ListingCache& listings_;
  SharedListings& shared_;
  ViewResolver& view_resolver_;
  FanOutTree fan_out_;
};

}  // namespace feedline::cluster
