#include "os/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <ranges>

#include "base/units.h"

namespace feedline {
namespace {

/// The credential programs run for tens of milliseconds while a user waits, so their exit is polled often.
constexpr Duration kExitPoll = 1ms;

/// kubectl prints some kilobytes for each job.
constexpr std::uint64_t kMaxOutputBytes = 256 * kMiB;

void add_descriptors(posix_spawn_file_actions_t& actions, const std::map<int, int>& descriptors) {
  int highest = STDERR_FILENO;
  for (const auto& [theirs, ours] : descriptors) {
    posix_spawn_file_actions_adddup2(&actions, ours, theirs);
    highest = std::max(highest, theirs);
  }
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (!descriptors.contains(stream)) {
      posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
    }
  }
  // If a daemon inherited its parent's pipes, whoever reads those pipes would wait for the daemon to exit.
  posix_spawn_file_actions_addclosefrom_np(&actions, highest + 1);
}

}  // namespace

Environment current_environment() {
  Environment environment;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t equals = text.find('='); equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

std::string variable(const Environment& environment, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const auto found = environment.find(name);
    if (found != environment.end() && !trim(found->second).empty()) {
      return std::string(trim(found->second));
    }
  }
  return "";
}

Fd catch_stop_signals() {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    sigaddset(&signals, signal);
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Fd(::signalfd(-1, &signals, SFD_CLOEXEC));
}

void raise_descriptor_limit() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

std::string program_folder() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
}

ExecArguments::ExecArguments(std::vector<std::string> words) : words_(std::move(words)) {
  for (std::string& word : words_) {
    pointers_.push_back(word.data());
  }
  pointers_.push_back(nullptr);
}

ExecArguments::ExecArguments(const Environment& environment)
    : ExecArguments(environment | std::views::transform([](const auto& variable) {
                      return variable.first + '=' + variable.second;
                    }) |
                    std::ranges::to<std::vector>()) {}

Result<ChildProcess> ChildProcess::spawn(const ProcessSpec& command) {
  const ExecArguments arguments(command.arguments);
  const ExecArguments variables(command.environment);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  add_descriptors(actions, command.descriptors);
  posix_spawn_file_actions_addchdir_np(&actions, command.directory.c_str());

  sigset_t signals;
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int code = posix_spawnp(&pid, command.arguments.front().c_str(), &actions, &attributes,
                                arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) {
    return fail_system(code, "cannot run " + command.arguments.front());
  }
  return ChildProcess(pid);
}

ChildProcess::~ChildProcess() {
  if (pid_ != 0) {
    finish(0s);
  }
}

std::optional<int> ChildProcess::poll() {
  int status = 0;
  if (!status_ && ::waitpid(pid_, &status, WNOHANG) != 0) {
    status_ = status;
  }
  return status_;
}

int ChildProcess::finish(Duration grace) {
  const Instant deadline = SteadyClock::now() + grace;
  while (!poll()) {
    if (SteadyClock::now() >= deadline) {
      ::kill(-pid_, SIGKILL);
    }
    std::this_thread::sleep_for(kExitPoll);
  }
  return *status_;
}

std::string describe_exit(int status) {
  return WIFSIGNALED(status) ? format_text("signal {}", WTERMSIG(status))
                             : format_text("exit status {}", WEXITSTATUS(status));
}

Result<std::string> run_program(ProcessSpec command, const Cancel& cancel) {
  // Memory files, unlike pipes, never fill up and need no reader while the program runs.
  const Fd output(::memfd_create("output", MFD_CLOEXEC));
  const Fd errors(::memfd_create("errors", MFD_CLOEXEC));
  if (!output || !errors) {
    return fail_errno("cannot run {}", command.arguments.front());
  }
  command.descriptors.emplace(STDOUT_FILENO, output.get());
  command.descriptors[STDERR_FILENO] = errors.get();
  ChildProcess child = FL_TRY(ChildProcess::spawn(command));
  while (!child.poll()) {
    if (!sleep_for(kExitPoll, cancel)) {
      return cancelled();
    }
  }
  if (const int status = child.finish(0s); status != 0) {
    const std::string message(trim(read_file(errors.path(), kMiB).value_or("")));
    return fail(
        ErrorKind::failed, "{}",
        message.empty() ? command.arguments.front() + " ended with " + describe_exit(status) : message);
  }
  return read_file(output.path(), kMaxOutputBytes);
}

}  // namespace feedline
