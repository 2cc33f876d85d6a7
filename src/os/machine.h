// What the kernel says of this machine.
#pragma once

#include <cstdint>
#include <string>

#include "base/clock.h"

namespace feedline {

std::string host_name();

/// Counters that only grow. What the kernel doesn't tell stays zero.
struct MachineTimes {
  /// Of the processors on which this process may run. Work at a lowered priority gives way, so it is not
  /// busy.
  std::uint64_t busy_ticks = 0;
  std::uint64_t all_ticks = 0;
  /// Of the quota of this process's control group, or of the one above it that has run out most often.
  std::uint64_t quota_periods = 0;
  std::uint64_t exhausted_periods = 0;
  Duration own_processor_time = 0s;
  Duration disk_busy = 0s;
};

/// The disk is the one that holds `folder`.
MachineTimes read_machine_times(const std::string& folder);

}  // namespace feedline
