#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "base/mutex.h"
#include "base/packing.h"
#include "base/promise.h"
#include "disk_cache/cache_record.h"

namespace feedline {

using ChunkBytes = std::shared_ptr<const std::string>;

inline std::string chunk_key(const Object& object, std::uint64_t chunk) {
  return object.id() + pack(chunk);
}

/// Names a chunk that waits in memory for one identity.
inline std::string overflow_key(const Object& object, std::uint64_t chunk, PrincipalId principal) {
  return chunk_key(object, chunk) + pack(principal);
}

/// The chunks that are being fetched, so that each is fetched once however many want it. Thread-safe.
class InFlightChunks {
 public:
  struct FetchResult {
    ChunkBytes bytes;  ///< Null if the fetch failed, or was not needed.
    PrincipalId principal = 0;
  };
  using Flight = std::shared_ptr<Promise<FetchResult>>;

  /// The duty to fetch a chunk. Destroying it lands the flight, with no bytes unless it was given some.
  class Leader {
   public:
    Leader(InFlightChunks& flights, std::string key) : flights_(flights), key_(std::move(key)) {}
    Leader(Leader&&) = delete;
    ~Leader() {
      MutexLock lock(flights_.mutex_);
      const auto flight = flights_.flights_.extract(key_);
      lock.unlock();
      flight.mapped()->set_value(std::move(landing_));
    }

    void set_result(FetchResult landing) { landing_ = std::move(landing); }

   private:
    InFlightChunks& flights_;
    std::string key_;
    FetchResult landing_;
  };

  struct Joined {
    std::unique_ptr<Leader> leader;  ///< Null if another has it.
    Flight flight;
  };

  Joined join(const std::string& key) {
    const MutexLock lock(mutex_);
    Flight& flight = flights_[key];
    if (flight) {
      return {.flight = flight};
    }
    flight = std::make_shared<Promise<FetchResult>>();
    return {.leader = std::make_unique<Leader>(*this, key), .flight = flight};
  }

  /// Null if nobody is fetching it.
  Flight find(const std::string& key) {
    const MutexLock lock(mutex_);
    const auto flight = flights_.find(key);
    return flight == flights_.end() ? nullptr : flight->second;
  }

 private:
  Mutex mutex_;
  std::unordered_map<std::string, Flight> flights_;  // Guarded by mutex_.
};

}  // namespace feedline
