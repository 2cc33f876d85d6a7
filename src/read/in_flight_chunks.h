#pragma once

#include "base/buffer.h"
#include "base/packing.h"
#include "base/single_flight.h"
#include "disk_cache/cache_record.h"

namespace feedline {

/// A fetched chunk, as its readers get it.
struct FetchedBytes {
  SharedBuffer bytes;         ///< Null if the fetch failed, or was not needed.
  PrincipalId principal = 0;  ///< Only readers with this principal may use the bytes.
};

/// A flight's result is set when it ends, which is once the chunk is on its disk. Readers needn't wait for
/// that.
struct ChunkArrival {
  Promise<FetchedBytes> arrived;
};

/// The chunks that are being fetched or written, by `chunk_key`. Each is fetched once, however many readers
/// want it. The result says whether the disk cache has taken the chunk.
class InFlightChunks {
  using Flights = SingleFlight<bool, ChunkArrival>;

 public:
  using Flight = Flights::Pending;

  /// Held by whoever fetches the chunk. If it is destroyed before `set_arrived`, one of the waiters takes
  /// over.
  class Leader {
   public:
    Leader(std::unique_ptr<Flights::Leader> leader, std::shared_ptr<Flight> flight)
        : leader_(std::move(leader)), flight_(std::move(flight)) {}
    Leader(Leader&&) = delete;
    ~Leader() {
      leader_.reset();
      if (!has_arrived_) {
        flight_->arrived.set_value({});
      }
    }

    void set_arrived(FetchedBytes fetched) {
      has_arrived_ = true;
      flight_->arrived.set_value(std::move(fetched));
    }
    void set_cached() { leader_->set_result(true); }

   private:
    std::unique_ptr<Flights::Leader> leader_;
    const std::shared_ptr<Flight> flight_;
    bool has_arrived_ = false;
  };

  struct Joined {
    std::unique_ptr<Leader> leader;  ///< Null if another caller leads.
    std::shared_ptr<Flight> flight;
  };

  Joined join(const std::string& key) {
    auto [leader, flight] = shard_of(key).join(key);
    return {.leader = leader ? std::make_unique<Leader>(std::move(leader), flight) : nullptr,
            .flight = flight};
  }

  /// Null if the chunk is not in flight.
  std::shared_ptr<Flight> find(const std::string& key) { return shard_of(key).find(key); }

 private:
  Flights& shard_of(const std::string& key) {
    return shards_.at(std::hash<std::string>()(key) % shards_.size());
  }

  std::array<Flights, 64> shards_;
};

inline std::string chunk_key(const Object& object, std::uint64_t chunk) {
  return object.id() + pack(chunk);
}

/// A chunk's key in memory, where chunks are held separately for each principal.
inline std::string memory_key(const Object& object, std::uint64_t chunk, PrincipalId principal) {
  return chunk_key(object, chunk) + pack(principal);
}

}  // namespace feedline
