#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "base/mutex.h"
#include "base/packing.h"
#include "base/promise.h"
#include "cache/store/record.h"

namespace feedline {

using ChunkBytes = std::shared_ptr<const std::string>;

inline std::string flight_key(const Object& object, std::uint64_t chunk) {
  return object.id() + pack(chunk);
}

/// Names a chunk that waits in memory for one identity.
inline std::string passing_key(const Object& object, std::uint64_t chunk, ReaderTag reader) {
  return flight_key(object, chunk) + pack(reader);
}

/// The chunks that are being fetched, so that each is fetched once however many want it. Thread-safe.
class Flights {
 public:
  struct Landing {
    ChunkBytes bytes;  ///< Null if the fetch failed, or was not needed.
    ReaderTag reader = 0;
  };
  using Flight = std::shared_ptr<Promise<Landing>>;

  /// The duty to fetch a chunk. Destroying it lands the flight, with no bytes unless it was given some.
  class Duty {
   public:
    Duty(Flights& flights, std::string key) : flights_(flights), key_(std::move(key)) {}
    Duty(Duty&&) = delete;
    ~Duty() {
      MutexLock lock(flights_.mutex_);
      const auto flight = flights_.flights_.extract(key_);
      lock.unlock();
      flight.mapped()->keep(std::move(landing_));
    }

    void deliver(Landing landing) { landing_ = std::move(landing); }

   private:
    Flights& flights_;
    std::string key_;
    Landing landing_;
  };

  struct Joined {
    std::unique_ptr<Duty> duty;  ///< Null if another has it.
    Flight flight;
  };

  Joined join(const std::string& key) {
    const MutexLock lock(mutex_);
    Flight& flight = flights_[key];
    if (flight) {
      return {.flight = flight};
    }
    flight = std::make_shared<Promise<Landing>>();
    return {.duty = std::make_unique<Duty>(*this, key), .flight = flight};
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
