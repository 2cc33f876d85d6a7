// What a status means: how a mount's bytes flow, and why its readers wait.
#pragma once

#include "control/control_messages.h"

namespace feedline {

/// Of the last few seconds.
struct ReadFlow {
  double bytes_per_second = 0;     ///< To readers.
  double arriving_per_second = 0;  ///< From peers and the source, also ahead of need.

  /// These add up to 1 if anything moved. What has just arrived is not counted as coming from the disk.
  double from_disk = 0;
  double from_peers = 0;
  double from_source = 0;

  /// Shares of the time.
  double remote_wait = 0;
  double disk_wait = 0;
};

ReadFlow read_flow_of(const MountStatus& mount, const MachineLoad& load);

/// The first cause that holds, the most specific first.
Diagnosis diagnose(const MountStatus& mount, const DaemonStatus& status);

/// Which of its reads the kernel serves by itself, as the end of a sentence.
std::string_view describe_unseen_reads(const MountStatus& mount);

/// Those that overlap its source.
std::vector<Progress> preloads_of(const MountStatus& mount, const DaemonStatus& status);

std::span<const std::string_view> cause_names();
std::string_view name_of(WaitCause cause);

/// "37%".
std::string as_percent(double share);

}  // namespace feedline
