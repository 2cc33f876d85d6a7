// Serves the requests of peers for chunks and listings.
//
// A peer has the cluster's token, so it is trusted to say which identity it reads for. Chunks go only to an
// identity that the source has authorized, either on this member or, as the peer states, on the peer. A
// failure here is never an error for the requester: it gets a refusal, and falls back on the source.
#pragma once

#include "cluster/data/fan_out_tree.h"
#include "cluster/data/view_resolver.h"
#include "cluster/rpc/peer_response_writer.h"

namespace feedline::cluster {

/// Thread-safe. Its calls fail only if the response can't be sent.
class PeerServer {
 public:
  PeerServer(FetchResources& resources, ListingCache& listings, ViewResolver& view_resolver)
      : resources_(resources), listings_(listings), view_resolver_(view_resolver) {}

  Result<> handle(const GetChunks& request, PeerResponseWriter& writer);
  Result<> handle(const PutReplica& request, PeerResponseWriter& writer);
  Result<> handle(const GetListing& request, PeerResponseWriter& writer);
  Result<> handle(PutListing request, PeerResponseWriter& writer);

 private:
  /// Returns a refusal if it has not sent all of the chunks.
  Result<MaybeRefusal> serve_chunks(const GetChunks& request, const WantedChunks& want,
                                    PeerResponseWriter& writer);

  /// Returns whether the chunk was in the disk cache.
  Result<bool> send_cached(const GetChunks& request, const Object& object, std::uint64_t chunk,
                           PeerResponseWriter& writer);

  /// Finds a chunk that is being fetched, or that the disk cache had no room for. Null if there is none.
  SharedBuffer find_in_memory(const GetChunks& request, const WantedChunks& want, const Object& object,
                              std::uint64_t chunk, const Cancel& cancel);

  /// Returns whether the identity may read what is cached of the object. If `is_proven`, it adds the identity
  /// to the object's record.
  bool authorize(const Object& object, const WireIdentity& identity, bool is_proven);

  FetchResources& resources_;
  DiskCache& disk_cache_ = resources_.disk_cache;
  ListingCache& listings_;
  ViewResolver& view_resolver_;
  FanOutTree fan_out_;
};

}  // namespace feedline::cluster
