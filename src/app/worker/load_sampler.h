#pragma once

#include <deque>

#include "base/mutex.h"
#include "control/control_messages.h"
#include "os/machine.h"
#include "view/cache.h"

namespace feedline {

/// Samples the mounts' meters and the machine's load every second, so that a status can describe the last few
/// seconds. Thread-safe.
class LoadSampler {
 public:
  explicit LoadSampler(Cache& cache);

  /// Returns the mount's meter. The same meter is returned, and sampled, for as long as someone holds it.
  std::shared_ptr<Meter> meter_for(std::uint64_t mount_id);

  /// Fills in the load and each mount's reads, and adds the mounts that are missing from `status`.
  void fill_status(DaemonStatus& status);

 private:
  struct Sample {
    Instant time;
    MachineTimes machine;
    Duration storing;
    std::map<std::uint64_t, MeterSet::MeterStatus> mounts;
  };

  Sample take_sample();  ///< Needs mutex_.
  void tick();

  Cache& cache_;

  Mutex mutex_;  // Guards these two.
  std::map<std::uint64_t, std::weak_ptr<Meter>> meters_;
  std::deque<Sample> samples_;  // Never empty.

  PeriodicTask ticker_;
};

}  // namespace feedline
