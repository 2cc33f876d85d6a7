// This folder gets the bytes of objects. A Fetcher reads a chunk from the disk cache, or else downloads it
// from a peer or the source and caches it. Concurrent misses share one download (InFlightChunks), chunks that
// a full disk cache refuses wait in memory (OverflowCache), and cached bytes are served only while the source
// accepts the reader's credentials (AuthCache). What to fetch ahead is decided in prefetch/.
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
  const Clock& clock = real_clock();
};

/// Reads the objects of one source for one principal. Thread-safe.
class Fetcher {
 public:
  /// Options of a prefetch or a preload. A reader's own miss always has the defaults.
  struct FetchOptions {
    AdmissionOptions admission;
    /// If the disk cache has no room, the chunks wait for their reader in the overflow cache.
    bool allow_overflow = false;
    /// Waits for the chunks that other threads are fetching, and fetches them if those threads fail.
    bool wait_for_others = false;
    std::function<void(std::uint64_t bytes)> on_cached;
    PeerFetchOptions peer;
  };

  enum class FetchStatus : std::uint8_t { cached, no_room };

  /// `peers` is null unless the source is shared with a cluster.
  Fetcher(const FetchResources& shared, const SourceIdentity& identity, Source& source, AuthCache& auth_cache,
          ChunkPeers* peers, Meter& meter);

  /// Fills `out` if the bytes are cached, and returns whether they were. The range lies within one chunk.
  Result<bool> read_cached(const Object& object, std::uint64_t offset, std::span<char> out,
                           const Cancel& cancel);

  /// Like `read_cached`, but downloads a missing chunk. The request is made on this thread, so it waits in no
  /// queue.
  Result<> read(const Object& object, std::uint64_t offset, std::span<char> out, const Cancel& cancel);

  /// Fetches the missing chunks of a range, with as few requests as possible.
  Result<FetchStatus> fetch(const Object& object, ChunkRange range, const FetchOptions& options,
                            const Cancel& cancel);

  /// Marks the object's first `chunks` chunks as read in the overflow cache, which frees their reserved
  /// memory.
  void release_overflow(const Object& object, std::uint64_t chunks);

  /// Whether all of the object is in the disk cache, and this principal may read it.
  bool is_fully_cached(const Object& object);

  [[nodiscard]] PrincipalId principal() const { return principal_; }

 private:
  /// A chunk that this thread has to fetch, with the space reserved for it on disk or in the overflow cache.
  struct PendingChunk {
    std::uint64_t chunk = 0;
    std::unique_ptr<InFlightChunks::Leader> leader;
    DiskSpace::ReservationPtr reservation;
    MemoryBudget::Allocation memory;
  };

  using FetchesOfOthers = std::vector<std::shared_ptr<InFlightChunks::Pending>>;

  /// Reads from the disk cache, or else from the overflow cache.
  DiskCache::ReadResult read_local(const Object& object, std::uint64_t offset, std::span<char> out);
  Result<> authorize(const Object& object, const Cancel& cancel);

  /// Fetches the missing chunks that no other thread is fetching, and adds the rest to `others`.
  Result<FetchStatus> fetch_missing(const Object& object, ChunkRange range, const FetchOptions& options,
                                    FetchesOfOthers& others, const Cancel& cancel);

  /// The chunks must be adjacent. Returns whether the disk cache took all of them.
  Result<bool> download(const Object& object, std::span<PendingChunk> chunks, const FetchOptions& options,
                        const Cancel& cancel);
  Result<> download_from_source(const Object& object, ChunkRange range,
                                const std::function<void(std::string)>& on_chunk, const Cancel& cancel);
  DiskSpace::ReservationPtr reserve(const Object& object, std::uint64_t chunk, const FetchOptions& options);
  FetchStatus place_on_peer(const Object& object, ChunkRange range, const FetchOptions& options,
                            const Cancel& cancel);

  /// Caches a chunk that has arrived, and passes it to the waiting threads. Returns whether the disk cache
  /// took it.
  bool finish_chunk(const Object& object, PendingChunk pending, const ChunkBytes& bytes, bool from_peer);

  const FetchResources shared_;
  const PrincipalId principal_;
  Source& source_;
  AuthCache& auth_cache_;
  ChunkPeers* const peers_;
  Meter& meter_;
};

}  // namespace feedline
