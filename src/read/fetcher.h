// This folder gets the bytes of objects. A Fetcher reads a chunk from the disk cache, or else downloads it
// from a peer or the source. Concurrent misses share one download (InFlightChunks). A downloaded chunk goes
// to its readers first, and then to its disk (DiskWriteQueue). It waits in memory for a reader that is about
// to come (PrefetchBuffer), and also if no disk takes it (OverflowCache), or in the HintBuffer if its reader
// has announced it. Cached bytes are served only while the source accepts the reader's credentials
// (AuthCache). What to fetch ahead is decided in prefetch/.
#pragma once

#include <span>

#include "read/auth_cache.h"
#include "read/chunk_peers.h"
#include "read/fetch_resources.h"
#include "read/read_output.h"
#include "sources/address/caller.h"

namespace feedline {

/// Reads the objects of one source for one principal. Thread-safe.
class Fetcher {
 public:
  /// Options of a prefetch or a preload.
  struct FetchOptions {
    AdmissionOptions admission;
    /// If the disk cache has no room or is slow, the chunks wait for their reader in memory.
    bool allow_overflow = false;
    /// It is a prefetch for a reader on this machine. So it doesn't wait for the chunks' disk, and it
    /// skips those that neither a slow disk nor the memory can take.
    bool is_for_reader = false;
    /// Whether a sequential reader is about to read a chunk, which then waits in the prefetch buffer instead
    /// of the overflow cache. It is asked again when the chunk arrives.
    std::function<bool(const Object& object, std::uint64_t chunk)> is_read_soon;
    /// If set, it gets the chunks that no disk takes, instead of the overflow cache.
    std::function<void(std::uint64_t chunk, const SharedBuffer& bytes)> on_uncached;
    /// Waits for the chunks that others are fetching, and fetches them if those fail.
    bool wait_for_others = false;
    /// It is not known who will read the chunks. So in a cluster their owner gets them, and not this member.
    bool stays_at_owner = false;
    std::function<void(std::uint64_t bytes)> on_arrived;
    PeerFetchOptions peer;
  };

  struct HintedFetchOptions {
    AdmissionOptions admission;
    bool may_fill_chunks = false;  ///< If the disk cache has room, the range is widened to whole chunks.
  };

  using Pieces = std::vector<HintBuffer::PiecePtr>;

  enum class FetchStatus : std::uint8_t {
    cached,
    no_room,    ///< The disk cache is full, or its disk has failed.
    slow_disk,  ///< Some chunks have bypassed their disk.
  };

  /// `peers` is null unless the source is shared with a cluster. `scheduler` runs the requests to the source.
  Fetcher(FetchResources& shared, const SourceIdentity& identity, Source& source, Scheduler& scheduler,
          AuthCache& auth_cache, ChunkPeers* peers, Meter& meter);

  /// Fills `out` if the bytes are cached, and returns whether they were. The range lies within one chunk.
  Result<bool> read_cached(const Object& object, std::uint64_t offset, ReadOutput& out, const Cancel& cancel);
  Result<bool> read_cached(const Object& object, std::uint64_t offset, std::span<char> out,
                           const Cancel& cancel) {
    ReadOutput output(out);
    return read_cached(object, offset, output, cancel);
  }

  /// Like `read_cached`, but downloads a missing chunk. The caller makes the request itself, so it waits in
  /// no queue.
  Result<> read(const Object& object, std::uint64_t offset, ReadOutput& out, const Cancel& cancel);

  /// Fetches the missing chunks of a range, with as few requests as possible.
  Result<FetchStatus> fetch(const Object& object, ChunkRange range, const FetchOptions& options,
                            const Cancel& cancel);

  /// Fetches a range that a reader has announced. What the disk cache doesn't take stays in the HintBuffer
  /// for as long as the result lives.
  Result<Pieces> fetch_hinted(const Object& object, ByteRange range, const HintedFetchOptions& options,
                              const Cancel& cancel);

  /// The scheduler for a fetch of this chunk. The peers have a window of their own, which the source's
  /// latency and throttling don't narrow.
  Scheduler& scheduler_for(const Object& object, std::uint64_t chunk);

  /// Whether all of the object is in the disk cache, and this principal may read it.
  bool is_fully_cached(const Object& object);

  bool is_in_flight(const Object& object, std::uint64_t chunk) {
    return shared_.in_flight.find(chunk_key(object, chunk)) != nullptr;
  }

  [[nodiscard]] PrincipalId principal() const { return principal_; }
  [[nodiscard]] TenantAccount* tenant() const { return tenant_; }  ///< Null for the machine's owner.
  [[nodiscard]] ChunkPeers* peers() const { return peers_; }
  [[nodiscard]] FetchResources& resources() const { return shared_; }

 private:
  /// A chunk that the caller has to fetch, with the space reserved for it on disk or in the overflow cache.
  struct PendingChunk {
    std::uint64_t chunk = 0;
    std::unique_ptr<InFlightChunks::Leader> leader;
    std::shared_ptr<InFlightChunks::Flight> flight;
    DiskSpace::ReservationPtr reservation;
    MemoryBudget::Allocation memory;
    std::uint64_t awaited_bytes = 0;  // Of a reader's own miss.
  };

  using Flights = std::vector<std::shared_ptr<InFlightChunks::Flight>>;

  /// The status of several chunks. A full cache ends a bulk fetch, so it counts above a slow disk.
  static FetchStatus worse_of(FetchStatus left, FetchStatus right) {
    return left == FetchStatus::no_room || right == FetchStatus::cached ? left : right;
  }

  /// Reads from memory or from the disk cache.
  DiskCache::ReadResult read_local(const Object& object, std::uint64_t offset, ReadOutput& out);
  SharedBuffer find_unwritten(const Object& object, std::uint64_t chunk);
  Result<> authorize(const Object& object, const Cancel& cancel);

  /// Fetches the missing chunks that nobody else is fetching, and adds the rest to `others`.
  Result<FetchStatus> fetch_missing(const Object& object, ChunkRange range, const FetchOptions& options,
                                    Flights& others, const Cancel& cancel);

  /// Reserves room for the chunk, and returns false if there is none. `status` is updated.
  bool reserve_room(const Object& object, PendingChunk& pending, const FetchOptions& options,
                    FetchStatus& status);
  DiskSpace::ReservationPtr reserve(const Object& object, std::uint64_t chunk, const FetchOptions& options);
  FetchStatus place_on_peer(const Object& object, ChunkRange range, const FetchOptions& options,
                            const Cancel& cancel);

  // These are in fetcher_hints.cpp.
  Result<> download_range(const Object& object, ByteRange range, Pieces& pieces, const Cancel& cancel);
  Result<bool> get_range_from_peers(const Object& object, ByteRange range, const AdmissionOptions& admission,
                                    Pieces& pieces, const Cancel& cancel);
  HintBuffer::PiecePtr hold_for_hint(const Object& object, std::uint64_t offset, const SharedBuffer& bytes);

  // The rest is in fetcher_download.cpp.

  /// The chunks must be adjacent.
  Result<FetchStatus> download(const Object& object, std::span<PendingChunk> chunks,
                               const FetchOptions& options, const Cancel& cancel);

  /// `on_chunk` gets the range's bytes of each chunk in turn.
  Result<> download_from_source(const Object& object, ByteRange range,
                                const std::function<Result<>(Buffer)>& on_chunk, const Cancel& cancel);

  /// Passes a chunk that has arrived to its readers, and then to its disk or to the overflow cache.
  Result<FetchStatus> store_chunk(const Object& object, PendingChunk pending, const SharedBuffer& bytes,
                                  const FetchOptions& options, bool from_peer, const Cancel& cancel);

  FetchResources& shared_;
  const PrincipalId principal_;
  TenantAccount* const tenant_;
  Source& source_;
  Scheduler& scheduler_;
  AuthCache& auth_cache_;
  ChunkPeers* const peers_;
  Meter& meter_;
};

}  // namespace feedline
