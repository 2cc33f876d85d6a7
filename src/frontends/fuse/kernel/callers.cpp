#include "frontends/fuse/kernel/callers.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/text.h"
#include "base/units.h"
#include "os/fd.h"

namespace feedline::fuse {
namespace {

/// Short enough that a killed process seems to end at once.
constexpr Duration kCallerFactsTtl = 200ms;

/// Empty for a thread that we can't see.
std::string status_of(pid_t thread) {
  return read_file(format_text("/proc/{}/status", thread), kMiB).value_or("");
}

std::optional<std::uint64_t> status_field(const std::string& status, std::string_view name, int base) {
  const std::size_t field = status.find(format_text("\n{}:", name));
  return field == std::string::npos
             ? std::nullopt
             : std::optional(std::strtoull(&status[field + name.size() + 2], nullptr, base));
}

/// Any fatal signal shows as SIGKILL.
bool shows_fatal_signal(const std::string& status) {
  return (status_field(status, "SigPnd", 16).value_or(UINT64_MAX) & (1U << (SIGKILL - 1U))) != 0;
}

/// An exiting thread has released its memory. Any other failure to read its status says nothing about it.
bool goes_on(pid_t thread) {
  const std::string status = status_of(thread);
  return status.empty() ? ::kill(thread, 0) == 0 || errno != ESRCH
                        : status_field(status, "VmSize", 10) && !shows_fatal_signal(status);
}

/// A process may go on after its first thread has exited.
pid_t live_thread_of(pid_t process) {
  if (goes_on(process)) {
    return process;
  }
  std::error_code error;
  for (std::filesystem::directory_iterator task(format_text("/proc/{}/task", process), error), end;
       task != end; task.increment(error)) {
    if (const pid_t thread = parse_number<pid_t>(task->path().filename().string()).value_or(0);
        thread != 0 && goes_on(thread)) {
      return thread;
    }
  }
  return 0;
}

}  // namespace

pid_t process_of(pid_t thread) {
  // Signal 0 sends nothing. It finds out cheaply whether the thread is its process's first.
  if (thread == 0 || ::syscall(SYS_tgkill, thread, thread, 0) == 0 || errno == EPERM) {
    return thread;
  }
  return static_cast<pid_t>(status_field(status_of(thread), "Tgid", 10).value_or(0));
}

bool has_fatal_signal(pid_t thread) {
  return shows_fatal_signal(status_of(thread));
}

bool has_died_by_signal(pid_t thread) {
  // An exiting thread has released its memory. This is checked first, since reading `stat` waits for an
  // `exec`, which may be waiting for this very request.
  const std::string folder = format_text("/proc/{0}/task/{0}/", thread);
  if (const Result<std::string> pages = read_file(folder + "statm", kMiB);
      !pages || !pages->starts_with("0 ")) {
    return false;
  }
  // proc(5) numbers the fields from 1. The second is a name in brackets, which may hold anything.
  constexpr std::size_t kFirstField = 3;
  constexpr std::size_t kFlagsField = 9;
  constexpr std::size_t kExitCodeField = 52;
  constexpr unsigned kSignaledFlag = 0x400;
  const std::string stat = read_file(folder + "stat", kMiB).value_or("");
  const std::vector<std::string_view> fields =
      split(trim(std::string_view(stat).substr(stat.rfind(')') + 1)), ' ');
  const auto field = [&](std::size_t number) {
    return number - kFirstField < fields.size()
               ? parse_number<unsigned>(fields[number - kFirstField]).value_or(0)
               : 0;
  };
  if (WIFSIGNALED(field(kExitCodeField))) {
    return true;
  }
  // The flag is also set in the other threads of a process that calls `exit`. It counts only where the exit
  // code is hidden from us, as is that of another user's process.
  return (field(kFlagsField) & kSignaledFlag) != 0 && ::access((folder + "ns/user").c_str(), F_OK) != 0;
}

pid_t RecentCallers::process_of(pid_t thread) {
  return remembered(processes_, thread, &fuse::process_of);
}

bool RecentCallers::is_ending(pid_t process) {
  return remembered(live_threads_, process, &live_thread_of) == 0;
}

pid_t RecentCallers::remembered(Facts& facts, pid_t subject, pid_t (*find_out)(pid_t)) {
  MutexLock lock(mutex_);
  if (const Instant now = SteadyClock::now(); now > expiry_) {
    processes_.clear();
    live_threads_.clear();
    expiry_ = now + kCallerFactsTtl;
  }
  if (const auto known = facts.find(subject); known != facts.end()) {
    return known->second;
  }
  lock.unlock();
  const pid_t fact = find_out(subject);
  lock.lock();
  facts[subject] = fact;
  return fact;
}

}  // namespace feedline::fuse
