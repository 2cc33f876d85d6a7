#include "os/foreground_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/text.h"

namespace feedline {
namespace {

/// The terminal sends its signals to the whole process group, so the command has them already. The exception
/// is a hangup, which goes to the session's leader alone.
bool has_reached_command(const siginfo_t& signal, pid_t command) {
  const bool is_leaders_hangup = signal.si_signo == SIGHUP && ::getsid(0) == ::getpid();
  return signal.si_code == SI_KERNEL ? !is_leaders_hangup && ::getpgid(command) == ::getpgrp()
                                     : signal.si_pid == command;
}

}  // namespace

// If SIGCHLD were ignored, the kernel would discard the command's status.
ForegroundProcess::ForegroundProcess() : original_child_handler_(std::signal(SIGCHLD, SIG_DFL)) {
  // The signals of job control keep their effect, so that a shell sees the job stop.
  ::sigfillset(&forwarded_);
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) {
    ::sigdelset(&forwarded_, number);
  }
  ::pthread_sigmask(SIG_BLOCK, &forwarded_, &original_mask_);
}

Result<int> ForegroundProcess::run(const std::vector<std::string>& arguments,
                                   const Environment& environment) {
  const ExecArguments words(arguments);
  const ExecArguments variables(environment);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    return fail_errno("cannot make a pipe");
  }
  const Fd errors(ends[0]);
  Fd errors_of_child(ends[1]);
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) {
    return fail_errno("cannot start a process");
  }
  if (child == 0) {
    std::ignore = std::signal(SIGCHLD, original_child_handler_);
    ::pthread_sigmask(SIG_SETMASK, &original_mask_, nullptr);
    if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() == parent) {
      ::execvpe(arguments.front().c_str(), words.data(), variables.data());
    }
    std::ignore = ::write(errors_of_child.get(), &errno, sizeof(errno));
    ::_exit(EXIT_FAILURE);
  }
  errors_of_child = Fd();
  int error = 0;
  const bool has_failed = ::read(errors.get(), &error, sizeof(error)) == sizeof(error);
  const int status = wait_for(child);
  if (has_failed) {
    return fail_system(error, "cannot run " + printable(arguments.front()));
  }
  return status;
}

int ForegroundProcess::wait_for(pid_t child) const {
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (::sigwaitinfo(&forwarded_, &signal) > 0 && signal.si_signo != SIGCHLD &&
        !has_reached_command(signal, child)) {
      ::kill(child, signal.si_signo);
    }
  }
  return status;
}

void exit_like(int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    // The command has left its own core dump.
    const rlimit no_core{};
    ::setrlimit(RLIMIT_CORE, &no_core);
    sigset_t signal{};
    ::sigemptyset(&signal);
    ::sigaddset(&signal, WTERMSIG(wait_status));
    std::ignore = std::signal(WTERMSIG(wait_status), SIG_DFL);
    ::pthread_sigmask(SIG_UNBLOCK, &signal, nullptr);
    std::ignore = std::raise(WTERMSIG(wait_status));
  }
  // The first process of a container survives its own signals, and reports them as a shell does.
  constexpr int kStatusOfSignals = 128;
  std::_Exit(WIFSIGNALED(wait_status) ? kStatusOfSignals + WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
}

}  // namespace feedline
