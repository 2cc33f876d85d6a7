#pragma once

#include <deque>

#include "base/mutex.h"
#include "base/thread_group.h"
#include "control/control_messages.h"
#include "metrics/cache_counters.h"
#include "metrics/meter.h"
#include "os/machine.h"

namespace feedline {

/// Samples the mounts' meters and the machine's load every second, so that a status can describe the last few
/// seconds. Thread-safe.
class StatusSampler {
 public:
  /// The load of the disk that holds `cache_folder` is sampled.
  StatusSampler(std::string cache_folder, CacheCounters& counters, MeterSet& meter_set);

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

  Sample take_sample() FL_REQUIRES(mutex_);
  void tick();

  const std::string cache_folder_;
  CacheCounters& counters_;
  MeterSet& meter_set_;

  Mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<Meter>> meters_ FL_GUARDED_BY(mutex_);
  std::deque<Sample> samples_ FL_GUARDED_BY(mutex_);  // Never empty.

  PeriodicTask ticker_;
};

}  // namespace feedline
