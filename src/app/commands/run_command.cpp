#include "app/commands/run_command.h"

#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>

#include "app/commands/hub_cache_mount.h"
#include "app/commands/run_summary.h"
#include "os/foreground_process.h"

namespace feedline {
namespace {

/// A daemon that doesn't answer must not hold up the job.
constexpr Duration kSummaryStatusTimeout = 3s;

/// A shell exits with these if it can't find a command, or can't run it.
constexpr int kCommandNotFound = 127;
constexpr int kCommandNotRunnable = 126;

/// A temporary folder in which the job's processes leave marks: that the hook is loaded, and what it has
/// said.
class RunFolder {
 public:
  RunFolder() {
    std::error_code ignored;
    path_ = std::filesystem::temp_directory_path(ignored) / "feedline-run-XXXXXX";
    if (ignored || ::mkdtemp(path_.data()) == nullptr) {
      path_.clear();
    }
  }
  RunFolder(RunFolder&&) = delete;
  ~RunFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  /// Empty if there is no temporary folder.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool lacks(const char* mark) const {
    std::error_code ignored;
    return !path_.empty() && !std::filesystem::exists(path_ + '/' + mark, ignored);
  }

 private:
  std::string path_;
};

/// python/run/sitecustomize.py reads these variables.
Environment with_python_hook(Environment environment, const RunFolder& folder) {
  const std::string programs = program_folder();
  std::string& search_path = environment["PYTHONPATH"];
  search_path = format_text("{}/feedline-run{}{}", programs, search_path.empty() ? "" : ":", search_path);
  environment["FEEDLINE_RUN_PROGRAMS"] = programs;
  environment["FEEDLINE_RUN_FOLDER"] = folder.path();
  return environment;
}

std::optional<DaemonStatus> status_for_summary(const Commands& commands) {
  Result<DaemonStatus> status = daemon_status(commands.home(), cancel_after(kSummaryStatusTimeout));
  return status ? std::optional(*std::move(status)) : std::nullopt;
}

/// Returns the command's wait status.
int run_and_summarize(const Commands& commands, const std::vector<std::string>& command) {
  const Result<std::string> hub_cache = mount_hub_cache(commands);
  Environment environment = current_environment();
  if (!hub_cache.value_or("").empty()) {
    environment["HF_HUB_CACHE"] = *hub_cache;
  }
  const std::optional<DaemonStatus> before = status_for_summary(commands);
  ForegroundProcess job;
  const RunFolder folder;
  const Instant start = SteadyClock::now();
  const Result<int> ended = job.run(command, with_python_hook(environment, folder));
  if (!ended) {
    fmt::print(stderr, "feedline: {}\n", ended.error().message);
    return W_EXITCODE(failed_as(ended, ErrorKind::not_found) ? kCommandNotFound : kCommandNotRunnable, 0);
  }
  const Duration length = SteadyClock::now() - start;
  std::string summary = run_summary(before, status_for_summary(commands), length);
  if (folder.lacks("python")) {
    summary +=
        "feedline: nothing was prefetched, since no Python 3.10 or later loaded the hook. The job must keep "
        "PYTHONPATH, as in PYTHONPATH=src:$PYTHONPATH, and not pass -I, -E or -S to Python\n";
  }
  if (!hub_cache) {
    summary +=
        format_text("feedline: the Hub's files don't pass through Feedline: {}\n", hub_cache.error().message);
  }
  // The terminal or the pipe may be gone, which must not change the exit status.
  std::ignore = std::fputs(summary.c_str(), stderr);
  return *ended;
}

}  // namespace

Result<> run_job(const Commands& commands, const std::vector<std::string>& command) {
  if (command.empty()) {
    return fail(ErrorKind::usage, "name the command to run, as in `feedline run -- python train.py`");
  }
  exit_like(run_and_summarize(commands, command));
}

}  // namespace feedline
