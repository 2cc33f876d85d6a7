// Gets chunks from the store, or else from a peer or the source, and into the store.
#pragma once

#include <span>

#include "disk_cache/disk_cache.h"
#include "metrics/cache_counters.h"
#include "metrics/meter.h"
#include "read/auth_cache.h"
#include "read/chunk_peers.h"
#include "read/in_flight_chunks.h"
#include "read/overflow_cache.h"
#include "sources/address/caller.h"

namespace feedline {

/// What all of a machine's fetchers share.
struct FetchResources {
  DiskCache& disk_cache;
  InFlightChunks& in_flight;
  OverflowCache& overflow;
  MemoryBudget& download_buffers;
  CacheCounters& counters;
  MeterSet& meters;
};

/// Reads for one identity. Thread-safe.
class Fetcher {
 public:
  /// What a fetch that no reader waits for may do.
  struct FetchOptions {
    AdmissionOptions admission;
    bool allow_overflow = false;  ///< Without room in the store, the chunks wait in memory for their reader.
    bool wait_for_others =
        false;  ///< Chunks that others are fetching are waited for, and fetched if they fail.
    std::function<void(std::uint64_t bytes)> on_cached;
    PeerFetchOptions peer;
  };

  enum class FetchStatus : std::uint8_t { cached, no_room };

  /// `peers` may be null.
  Fetcher(const FetchResources& shared, const SourceIdentity& identity, Source& source, AuthCache& auth_cache,
          ChunkPeers* peers, Meter& meter);

  /// Fills `out` if that takes no request for the object. The range lies within one chunk.
  Result<bool> read_cached(const Object& object, std::uint64_t offset, std::span<char> out,
                           const Cancel& cancel);

  /// Fills `out` in any case. A request is made on this thread, so it waits in no queue.
  Result<> read(const Object& object, std::uint64_t offset, std::span<char> out, const Cancel& cancel);

  /// Fetches what is missing of a run of chunks, with as few requests as it can.
  Result<FetchStatus> fetch(const Object& object, ChunkRange range, const FetchOptions& options,
                            const Cancel& cancel);

  /// Those of the first `chunks` that wait in memory needn't wait any longer.
  void release_overflow(const Object& object, std::uint64_t chunks);

  /// Whether all of the object is in the store, and this identity may have it.
  bool is_fully_cached(const Object& object);

  [[nodiscard]] PrincipalId principal() const { return principal_; }

 private:
  /// A chunk that this thread has to fetch, and where it is to go.
  struct PendingChunk {
    std::uint64_t chunk = 0;
    std::unique_ptr<InFlightChunks::Leader> leader;
    DiskSpace::ReservationPtr reservation;
    MemoryBudget::Allocation memory;
  };

  DiskCache::ReadResult read_local(const Object& object, std::uint64_t offset, std::span<char> out);
  Result<> authorize(const Object& object, const Cancel& cancel);
  Result<FetchStatus> fetch_missing(const Object& object, ChunkRange range, const FetchOptions& options,
                                    std::vector<InFlightChunks::Flight>& others, const Cancel& cancel);

  /// The orders are for adjacent chunks. Returns whether the store took all of them.
  Result<bool> download(const Object& object, std::span<PendingChunk> chunks, const FetchOptions& options,
                        const Cancel& cancel);
  Result<> download_from_source(const Object& object, ChunkRange range,
                                const std::function<void(std::string)>& on_chunk, const Cancel& cancel);
  DiskSpace::ReservationPtr reserve(const Object& object, std::uint64_t chunk, const FetchOptions& options);
  FetchStatus place_on_peer(const Object& object, ChunkRange range, const FetchOptions& options,
                            const Cancel& cancel);
  bool finish_chunk(const Object& object, PendingChunk pending, const ChunkBytes& bytes, bool from_peer);

  const FetchResources shared_;
  const PrincipalId principal_;
  Source& source_;
  AuthCache& auth_cache_;
  ChunkPeers* const peers_;
  Meter& meter_;
};

}  // namespace feedline
