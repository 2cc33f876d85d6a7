// Answers other members' questions for chunks and listings.
//
// Whoever has the token is believed about who it reads for. Chunks go only to an identity that the source has
// let read them, here or, by its member's word, there. Nothing that goes wrong here is an error there: the
// asker is refused, and turns to the source.
#pragma once

#include "cluster/data/fan_out.h"
#include "cluster/data/view_resolver.h"
#include "cluster/rpc/peer_response_writer.h"

namespace feedline::cluster {

/// Thread-safe. Its calls fail only if the answer can't be sent.
class PeerServer {
 public:
  PeerServer(Cache& cache, ViewResolver& view_resolver) : cache_(cache), view_resolver_(view_resolver) {}

  Result<> handle(const GetChunks& request, PeerResponseWriter& writer);
  Result<> handle(const PutReplica& request, PeerResponseWriter& writer);
  Result<> handle(const GetListing& request, PeerResponseWriter& writer);
  Result<> handle(PutListing request, PeerResponseWriter& writer);

 private:
  /// Returns why it has not sent all.
  Result<std::optional<Refusal>> serve_chunks(const GetChunks& request, const WantedChunks& want,
                                              PeerResponseWriter& writer);

  /// Returns whether it has the chunk.
  Result<bool> send_cached(const GetChunks& request, const Object& object, std::uint64_t chunk,
                           PeerResponseWriter& writer);
  ChunkBytes find_in_memory(const GetChunks& request, const WantedChunks& want, const Object& object,
                            std::uint64_t chunk, const Cancel& cancel);

  /// Returns whether the reader may have what the store holds of the object.
  bool authorize(const Object& object, const WireIdentity& reader, bool is_proven);

  Cache& cache_;
  ViewResolver& view_resolver_;
  FanOut fan_out_;
};

}  // namespace feedline::cluster
