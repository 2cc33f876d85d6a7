// Interprets a DaemonStatus: where a mount's bytes come from, and why its readers wait.
#pragma once

#include "control/control_messages.h"

namespace feedline {

/// A mount's read rates and waits over the last few seconds.
struct ReadFlow {
  double bytes_per_second = 0;     ///< Served to readers.
  double arriving_per_second = 0;  ///< Fetched from peers and the source, prefetches included.

  /// The shares add up to 1 if any bytes moved. Bytes that were just fetched don't count as from disk.
  double from_disk = 0;
  double from_peers = 0;
  double from_source = 0;

  /// The shares of the time in which some reader waited.
  double remote_wait = 0;
  double disk_wait = 0;
};

ReadFlow read_flow_of(const MountStatus& mount, const MachineLoad& load);

/// Checks the possible causes from the most specific to the most general, and returns the first that applies.
Diagnosis diagnose(const MountStatus& mount, const DaemonStatus& status);

/// Says which of the mount's reads the kernel serves without Feedline, phrased as the end of a sentence.
std::string_view describe_unseen_reads(const MountStatus& mount);

/// The running preloads that overlap the mount's source.
std::vector<Progress> preloads_of(const MountStatus& mount, const DaemonStatus& status);

std::span<const std::string_view> cause_names();
std::string_view name_of(WaitCause cause);

/// Formats 0.37 as "37%".
std::string as_percent(double share);

}  // namespace feedline
