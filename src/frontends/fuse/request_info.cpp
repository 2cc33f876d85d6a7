#include "frontends/fuse/request_info.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/packing.h"
#include "frontends/fuse/kernel/kernel_messages.h"

namespace feedline::fuse {
namespace {

RequestId& this_threads_request() {
  thread_local RequestId id;
  return id;
}

/// A number in /proc/THREAD/status. Nothing for a thread that we can't see.
std::optional<std::uint64_t> status_field(pid_t thread, std::string_view name, int base) {
  const std::string status = read_file(format_text("/proc/{}/status", thread), kMiB).value_or("");
  const std::size_t field = status.find(format_text("\n{}:", name));
  return field == std::string::npos
             ? std::nullopt
             : std::optional(std::strtoull(&status[field + name.size() + 2], nullptr, base));
}

}  // namespace

void process_request(fuse_session* session, std::span<char> request) {
  std::string_view bytes(request.data(), request.size());
  const std::uint64_t unique = unpack<fuse_in_header>(bytes).value_or(fuse_in_header{}).unique;
  this_threads_request() = {.number = unique & ~kResentBit, .resent = (unique & kResentBit) != 0};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): no flag means plain memory.
  const fuse_buf buffer{.size = request.size(), .mem = request.data()};
  fuse_session_process_buf(session, &buffer);
}

RequestId current_request() {
  return this_threads_request();
}

pid_t process_of(fuse_req_t request) {
  const pid_t thread = fuse_req_ctx(request)->pid;
  // Signal 0 sends nothing. It finds out cheaply whether the thread is its process's first.
  if (thread == 0 || ::syscall(SYS_tgkill, thread, thread, 0) == 0 || errno == EPERM) {
    return thread;
  }
  return static_cast<pid_t>(status_field(thread, "Tgid", 10).value_or(0));
}

/// Any fatal signal shows as SIGKILL. A thread that we can't see is assumed to have a fatal signal.
bool is_being_killed(fuse_req_t request) {
  return fuse_req_interrupted(request) != 0 &&
         (status_field(fuse_req_ctx(request)->pid, "SigPnd", 16).value_or(UINT64_MAX) &
          (1U << (SIGKILL - 1U))) != 0;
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

struct stat make_stat(fuse_ino_t number, mode_t mode, nlink_t links, std::uint64_t size, timespec modified) {
  static const uid_t owner = ::geteuid();
  static const gid_t group = ::getegid();
  struct stat attributes{};
  attributes.st_ino = number;
  attributes.st_mode = mode;
  attributes.st_nlink = links;
  attributes.st_uid = owner;
  attributes.st_gid = group;
  attributes.st_size = static_cast<off_t>(size);
  attributes.st_blocks = static_cast<blkcnt_t>(divide_up(size, S_BLKSIZE));
  attributes.st_atim = attributes.st_ctim = attributes.st_mtim = modified;
  return attributes;
}

int errno_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::not_found:
      return ENOENT;
    case ErrorKind::denied:
    case ErrorKind::expired:
      return EACCES;
    case ErrorKind::stale:
      return ESTALE;
    case ErrorKind::too_large:
      return EOVERFLOW;
    case ErrorKind::cancelled:
      return EINTR;
    case ErrorKind::usage:
      return EINVAL;
    case ErrorKind::exists:
      return EEXIST;
    case ErrorKind::not_empty:
      return ENOTEMPTY;
    case ErrorKind::no_space:
      return ENOSPC;
    case ErrorKind::must_copy:
      return EXDEV;
    default:
      return EIO;
  }
}

}  // namespace feedline::fuse
