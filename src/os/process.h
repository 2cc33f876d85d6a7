#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/cancel.h"
#include "base/result.h"
#include "os/fd.h"

namespace feedline {

using Environment = std::map<std::string, std::string>;

Environment current_environment();

/// The first of these variables that is set and not blank, trimmed. Empty if none is.
std::string variable(const Environment& environment, std::initializer_list<const char*> names);

/// The folder of the running program, where Feedline's other programs lie too. It is the installed
/// one even after an upgrade has replaced the file.
std::string program_folder();

/// Each request in flight takes a few descriptors, and the usual soft limit is 1,024.
void raise_descriptor_limit();

/// Returns a descriptor that becomes readable at SIGINT, SIGTERM or SIGHUP. Call it before starting any
/// thread.
Fd catch_stop_signals();

/// A command's words or variables, in the form that `exec` takes.
class ExecArguments {
 public:
  explicit ExecArguments(std::vector<std::string> words);
  explicit ExecArguments(const Environment& environment);
  ExecArguments(ExecArguments&&) = delete;

  [[nodiscard]] char* const* data() const { return pointers_.data(); }

 private:
  std::vector<std::string> words_;
  std::vector<char*> pointers_;
};

struct ProcessSpec {
  std::vector<std::string> arguments;  ///< The first is searched on PATH.
  Environment environment;
  std::string directory = "/";
  std::map<int, int> descriptors;  ///< The child's number, and ours. Other standard streams are /dev/null.
};

/// A running program, in a session of its own. Destroying it kills the session's process group.
class ChildProcess {
 public:
  static Result<ChildProcess> spawn(const ProcessSpec& command);

  ChildProcess(ChildProcess&& other) noexcept : pid_(std::exchange(other.pid_, 0)), status_(other.status_) {}
  ~ChildProcess();

  /// The wait status, once the process has ended.
  std::optional<int> poll();

  /// Kills the process unless it ends within `grace`, and returns its wait status.
  int finish(Duration grace);

  /// Lets the child outlive this process.
  void disown() { pid_ = 0; }

  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  explicit ChildProcess(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::optional<int> status_;
};

/// "exit status 1" or "signal 9".
std::string describe_exit(int status);

/// Runs a program and returns its standard output. If it fails, the error is its standard error.
Result<std::string> run_program(ProcessSpec command, const Cancel& cancel);

}  // namespace feedline
