// Serves the requests of peers for chunks.
//
// A peer has the cluster's token, so it is trusted to say which identity it reads for. Chunks go only to an
// identity that the source has authorized, either on this member or, as the peer states, on the peer. A
// failure here is never an error for the requester: it gets a refusal, and falls back on the source.
#pragma once

#include "base/promise.h"
#include "cluster/data/fan_out_tree.h"
#include "cluster/data/view_resolver.h"
#include "cluster/rpc/peer_response_writer.h"

namespace feedline::cluster {

/// Thread-safe. Its calls fail only if the response can't be sent.
class ChunkServer {
 public:
  ChunkServer(FetchResources& resources, ViewResolver& view_resolver)
      : resources_(resources), view_resolver_(view_resolver) {}

  Result<> handle(const GetChunks& request, PeerResponseWriter& writer);
  Result<> handle(const PutReplica& request, PeerResponseWriter& writer);

 private:
  /// One want of a request, while it is being served.
  struct Serving {
    const GetChunks& request;
    const WantedChunks& want;
    const Object object = object_of(request.reader, want);
    ViewResolver::ResolvedView resolved;
    MaybeRefusal refusal;
    bool is_missing = false;
    Promise<Result<Fetcher::FetchStatus>> fetched;  // Set only if it is missing.
  };

  /// Decides whether the want is refused, and whether its chunks have to be fetched.
  MaybeRefusal admit(Serving& serving);
  MemberId refer(const Serving& serving);
  void start_fetch(Serving& serving, FiberGroup& fibers, const Cancel& cancel);
  Result<> respond(Serving& serving, PeerResponseWriter& writer);

  /// These return whether the chunk was found.
  Result<bool> send_chunk(const Serving& serving, std::uint64_t chunk, PeerResponseWriter& writer);
  Result<bool> send_cached(const Serving& serving, std::uint64_t chunk, PeerResponseWriter& writer);

  /// Finds a chunk that is being fetched, or that the disk cache had no room for. Null if there is none.
  SharedBuffer find_in_memory(const Serving& serving, std::uint64_t chunk, const Cancel& cancel);

  /// Returns whether the identity may read what is cached of the object. If `is_proven`, it adds the identity
  /// to the object's record.
  bool authorize(const Object& object, const WireIdentity& identity, bool is_proven);

  FetchResources& resources_;
  DiskCache& disk_cache_ = resources_.disk_cache;
  ViewResolver& view_resolver_;
  FanOutTree fan_out_;
};

}  // namespace feedline::cluster
