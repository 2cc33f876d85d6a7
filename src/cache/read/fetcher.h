// Gets chunks from the store, or else from a peer or the source, and into the store.
#pragma once

#include <span>

#include "cache/cache.h"
#include "cache/read/chunk_peers.h"
#include "cache/read/permit.h"

namespace feedline {

/// Reads for one identity. Thread-safe.
class Fetcher {
 public:
  /// What a fetch that no reader waits for may do.
  struct Terms {
    Claim claim;
    bool may_pass = false;     ///< Without room in the store, the chunks wait in memory for their reader.
    bool see_through = false;  ///< Chunks that others are fetching are waited for, and fetched if they fail.
    std::function<void(std::uint64_t bytes)> on_stored;
    PeerFetchOptions peer;
  };

  enum class Outcome : std::uint8_t { stored, no_room };

  /// `peers` may be null.
  Fetcher(Cache& cache, const Identity& identity, Source& source, Permit& permit, ChunkPeers* peers,
          Meter& meter);

  /// Fills `out` if that takes no request for the object. The range lies within one chunk.
  Result<bool> read_cached(const Object& object, std::uint64_t offset, std::span<char> out,
                           const Cancel& cancel);

  /// Fills `out` in any case. A request is made on this thread, so it waits in no queue.
  Result<> read(const Object& object, std::uint64_t offset, std::span<char> out, const Cancel& cancel);

  /// Fetches what is missing of a run of chunks, with as few requests as it can.
  Result<Outcome> fetch(const Object& object, Run run, const Terms& terms, const Cancel& cancel);

  /// Those of the first `chunks` that wait in memory needn't wait any longer.
  void let_go(const Object& object, std::uint64_t chunks);

  /// Whether all of the object is in the store, and this identity may have it.
  bool has_all_of(const Object& object);

  [[nodiscard]] ReaderTag reader() const { return reader_; }

 private:
  /// A chunk that this thread has to fetch, and where it is to go.
  struct Order {
    std::uint64_t chunk = 0;
    std::unique_ptr<Flights::Duty> duty;
    Space::Room room;
    MemoryBudget::Share memory;
  };

  Store::Found find(const Object& object, std::uint64_t offset, std::span<char> out);
  Result<> prove(const Object& object, const Cancel& cancel);
  Result<Outcome> fetch_unclaimed(const Object& object, Run run, const Terms& terms,
                                  std::vector<Flights::Flight>& others, const Cancel& cancel);

  /// The orders are for adjacent chunks. Returns whether the store took all of them.
  Result<bool> download(const Object& object, std::span<Order> orders, const Terms& terms,
                        const Cancel& cancel);
  Result<> download_from_source(const Object& object, Run run,
                                const std::function<void(std::string)>& on_chunk, const Cancel& cancel);
  Space::Room reserve(const Object& object, std::uint64_t chunk, const Terms& terms);
  Outcome keep_elsewhere(const Object& object, Run run, const Terms& terms, const Cancel& cancel);
  bool land(const Object& object, Order order, const ChunkBytes& bytes, bool from_peer);

  Cache& cache_;
  const ReaderTag reader_;
  Source& source_;
  Permit& permit_;
  ChunkPeers* const peers_;
  Meter& meter_;
};

}  // namespace feedline
