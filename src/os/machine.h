// The machine's name and size, and its CPU and disk counters from /proc and /sys.
#pragma once

#include <cstdint>
#include <string>

#include "base/clock.h"

namespace feedline {

std::string host_name();

/// What this process may use, within the limits of its control groups.
struct MachineSize {
  unsigned cores = 1;
  std::uint64_t memory_bytes = 0;
  std::uint64_t max_descriptors = 0;
};

MachineSize read_machine_size();

/// The time in which the calling thread has run or has waited for a processor, as opposed to sleeping.
Duration runnable_time_of_this_thread();

/// Counters that only grow. A counter that the kernel doesn't provide stays zero.
struct MachineTimes {
  /// Ticks of the processors on which this process may run. Niced work yields to others, so it doesn't count
  /// as busy.
  std::uint64_t busy_ticks = 0;
  std::uint64_t all_ticks = 0;
  /// CPU quota periods of this process's control group or of an ancestor, whichever was throttled most often.
  std::uint64_t quota_periods = 0;
  std::uint64_t exhausted_periods = 0;
  Duration own_processor_time = 0s;
  Duration disk_busy = 0s;
};

/// The disk is the one that holds `folder`.
MachineTimes read_machine_times(const std::string& folder);

}  // namespace feedline
