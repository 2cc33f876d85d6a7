#pragma once

#include <string>
#include <vector>

#include "control/settings.h"

namespace feedline {

enum class Severity : std::uint8_t { ok, note, problem };

struct DoctorFinding {
  Severity severity;
  std::string subject;
  std::string text;  ///< What was found and, unless it is fine, what to do.
};

/// Checks FUSE (with a trial mount), the kernel, the privileges, the settings and the cache's disk.
std::vector<DoctorFinding> check_machine(const DaemonHome& home, const Environment& environment);

/// Prints the findings, and fails if one is a problem.
Result<> print_findings(const std::vector<DoctorFinding>& findings);

}  // namespace feedline
