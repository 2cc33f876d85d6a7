#pragma once

#include "base/packing.h"
#include "base/single_flight.h"
#include "disk_cache/cache_record.h"

namespace feedline {

using ChunkBytes = std::shared_ptr<const std::string>;

/// What the thread that fetched a chunk passes to the threads that waited for it.
struct FetchedBytes {
  ChunkBytes bytes;           ///< Null if the fetch failed, or was not needed.
  PrincipalId principal = 0;  ///< Only readers with this principal may use the bytes.
};

/// The chunks that are being fetched, by `chunk_key`. Each is fetched once, however many readers want it.
using InFlightChunks = SingleFlight<FetchedBytes>;

inline std::string chunk_key(const Object& object, std::uint64_t chunk) {
  return object.id() + pack(chunk);
}

/// A chunk's key in the overflow cache, which holds chunks separately for each principal.
inline std::string overflow_key(const Object& object, std::uint64_t chunk, PrincipalId principal) {
  return chunk_key(object, chunk) + pack(principal);
}

}  // namespace feedline
