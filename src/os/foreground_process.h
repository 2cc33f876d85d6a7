#pragma once

#include <csignal>

#include "os/process.h"

namespace feedline {

/// Runs a command as if this process weren't between it and its caller. The command shares the descriptors,
/// the terminal and the process group, gets the signals that are sent to this process, and is killed if this
/// one is. Make it before any thread. From then on, no signal but SIGKILL ends this process.
class ForegroundProcess {
 public:
  ForegroundProcess();

  /// Returns the command's wait status. Fails as `not_found` if PATH has no such program.
  Result<int> run(const std::vector<std::string>& arguments, const Environment& environment);

 private:
  [[nodiscard]] int wait_for(pid_t child) const;

  sigset_t forwarded_{};
  sigset_t original_mask_{};
  sighandler_t original_child_handler_;
};

/// Ends this process with the exit status, or by the signal, that a wait status names.
[[noreturn]] void exit_like(int wait_status);

}  // namespace feedline
