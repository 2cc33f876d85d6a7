#include "scout/sandbox.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <initializer_list>
#include <vector>

#include "scout/newer_calls.h"
#include "scout/system_call.h"

// Moves the arguments from the registers of a function call to those of a system call.
asm(R"(
  .pushsection .text
  .globl scout_system_call, scout_system_call_end
  .hidden scout_system_call, scout_system_call_end
scout_system_call:
  mov %rdi, %rax
  mov %rsi, %rdi
  mov %rdx, %rsi
  mov %rcx, %rdx
  mov %r8, %r10
  mov %r9, %r8
  mov 8(%rsp), %r9
  syscall
scout_system_call_end:
  ret
  .popsection
)");

namespace feedline::scout {
namespace {

using Numbers = std::initializer_list<std::uint32_t>;

constexpr Numbers kTrapped = {SYS_read,   SYS_pread64,  SYS_readv,     SYS_preadv,     kPreadv2,
                              SYS_open,   SYS_openat,   SYS_stat,      SYS_newfstatat, SYS_lstat,
                              kStatx,     SYS_access,   SYS_faccessat, SYS_munmap,     SYS_write,
                              SYS_writev, SYS_pwrite64, SYS_pwritev};

/// These reach nothing outside the process. The scout has replaced each descriptor through which it could
/// write to the outside, and can open no other for writing.
constexpr Numbers kAllowed = {SYS_close,
                              SYS_lseek,
                              SYS_fstat,
                              SYS_ftruncate,
                              SYS_dup,
                              SYS_dup2,
                              SYS_dup3,
                              SYS_pipe,
                              SYS_pipe2,
                              SYS_socketpair,
                              SYS_eventfd2,
                              SYS_fadvise64,
                              SYS_getdents64,
                              SYS_readlink,
                              SYS_readlinkat,
                              SYS_statfs,
                              SYS_fstatfs,
                              SYS_getxattr,
                              SYS_lgetxattr,
                              SYS_fgetxattr,
                              SYS_getcwd,
                              SYS_chdir,
                              SYS_fchdir,
                              SYS_umask,
                              SYS_brk,
                              SYS_mprotect,
                              SYS_mremap,
                              SYS_madvise,
                              SYS_mincore,
                              SYS_mbind,
                              SYS_get_mempolicy,
                              kMemfdCreate,
                              SYS_futex,
                              SYS_set_robust_list,
                              SYS_set_tid_address,
                              kRseq,
                              kMembarrier,
                              SYS_sched_yield,
                              SYS_sched_getaffinity,
                              SYS_getcpu,
                              SYS_prctl,
                              SYS_arch_prctl,
                              SYS_exit,
                              SYS_exit_group,
                              SYS_rt_sigaction,
                              SYS_rt_sigprocmask,
                              SYS_rt_sigreturn,
                              SYS_sigaltstack,
                              SYS_restart_syscall,
                              SYS_alarm,
                              SYS_setitimer,
                              SYS_nanosleep,
                              SYS_clock_nanosleep,
                              SYS_clock_gettime,
                              SYS_clock_getres,
                              SYS_gettimeofday,
                              SYS_time,
                              SYS_times,
                              SYS_poll,
                              SYS_ppoll,
                              SYS_select,
                              SYS_pselect6,
                              SYS_epoll_create1,
                              SYS_epoll_ctl,
                              SYS_epoll_wait,
                              SYS_epoll_pwait,
                              SYS_getpid,
                              SYS_getppid,
                              SYS_gettid,
                              SYS_getuid,
                              SYS_geteuid,
                              SYS_getgid,
                              SYS_getegid,
                              SYS_getrlimit,
                              SYS_getrusage,
                              SYS_sysinfo,
                              SYS_uname,
                              kGetrandom};

/// These do nothing and report success, so that a dataset which keeps a log or a cache goes on to its reads.
constexpr Numbers kIgnored = {
    SYS_mkdir, SYS_mkdirat, SYS_unlink,   SYS_unlinkat,  SYS_rmdir, SYS_rename,    SYS_renameat, kRenameat2,
    SYS_chmod, SYS_fchmod,  SYS_fchmodat, SYS_utimensat, SYS_fsync, SYS_fdatasync, SYS_msync,    SYS_flock};

/// The C library falls back on older calls for these, whose arguments a filter can see.
constexpr Numbers kReportedMissing = {kClone3, kOpenat2, kFaccessat2};

/// The ioctl that gives an access hint, as frontends/fuse/hint_requests.h defines it.
constexpr std::uint32_t kHintIoctlNumber = _IOC(_IOC_READ | _IOC_WRITE, 'F', 0xE1, 8192);

constexpr std::uint32_t failure(int error) {
  return SECCOMP_RET_ERRNO | error;
}

/// Builds a filter from rules, of which the first that matches decides.
class Filter {
 public:
  Filter() {
    load(offsetof(seccomp_data, arch));
    add(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0);
    decide(failure(ENOSYS));
  }

  void allow_from(const void* instruction) {
    const auto address = reinterpret_cast<std::uintptr_t>(instruction);
    load(offsetof(seccomp_data, instruction_pointer));
    add(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(address), 0, 3);
    load(offsetof(seccomp_data, instruction_pointer) + sizeof(std::uint32_t));
    decide_if(BPF_JEQ, static_cast<std::uint32_t>(address >> 32U), SECCOMP_RET_ALLOW);
  }

  void decide(Numbers calls, std::uint32_t action) {
    load(offsetof(seccomp_data, nr));
    for (const std::uint32_t call : calls) {
      decide_if(BPF_JEQ, call, action);
    }
  }

  /// `test` is BPF_JEQ for an argument that is one of `values`, and BPF_JSET for one that has their bits.
  void decide(std::uint32_t call, std::size_t argument, std::uint16_t test, Numbers values,
              std::uint32_t action) {
    load(offsetof(seccomp_data, nr));
    add(BPF_JMP | BPF_JEQ | BPF_K, call, 0, static_cast<std::uint8_t>(1 + (2 * values.size())));
    load(offsetof(seccomp_data, args) + (argument * sizeof(std::uint64_t)));
    for (const std::uint32_t value : values) {
      decide_if(test, value, action);
    }
  }

  void decide(std::uint32_t action) { add(BPF_RET | BPF_K, action); }

  bool install() {
    const sock_fprog program{.len = static_cast<std::uint16_t>(code_.size()), .filter = code_.data()};
    return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
  }

 private:
  void add(unsigned operation, std::uint32_t value, std::uint8_t if_true = 0, std::uint8_t if_false = 0) {
    code_.push_back(
        {.code = static_cast<std::uint16_t>(operation), .jt = if_true, .jf = if_false, .k = value});
  }
  void load(std::size_t offset) { add(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(offset)); }
  void decide_if(std::uint16_t test, std::uint32_t value, std::uint32_t action) {
    add(BPF_JMP | test | BPF_K, value, 0, 1);
    decide(action);
  }

  std::vector<sock_filter> code_;
};

}  // namespace

bool install_sandbox() {
  const auto self = static_cast<std::uint32_t>(::getpid());
  Filter filter;
  filter.decide(kAllowed, SECCOMP_RET_ALLOW);
  filter.allow_from(scout_system_call_end);
  filter.decide(kTrapped, SECCOMP_RET_TRAP);
  filter.decide(SYS_mmap, 3, BPF_JSET, {MAP_ANONYMOUS}, SECCOMP_RET_ALLOW);
  filter.decide({SYS_mmap}, SECCOMP_RET_TRAP);
  filter.decide(kIgnored, failure(0));
  filter.decide(SYS_fcntl, 1, BPF_JEQ, {F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW}, failure(0));
  filter.decide({SYS_fcntl}, SECCOMP_RET_ALLOW);
  filter.decide(SYS_ioctl, 1, BPF_JEQ, {kHintIoctlNumber, FIOCLEX, FIONCLEX, FIONBIO}, SECCOMP_RET_ALLOW);
  filter.decide({SYS_ioctl}, failure(ENOTTY));
  filter.decide(SYS_clone, 0, BPF_JSET, {CLONE_THREAD}, SECCOMP_RET_ALLOW);
  for (const std::uint32_t call : {SYS_kill, SYS_tgkill}) {
    filter.decide(call, 0, BPF_JEQ, {self}, SECCOMP_RET_ALLOW);
  }
  // For these two, 0 is the process itself.
  for (const std::uint32_t call : {SYS_prlimit64, SYS_sched_setaffinity}) {
    filter.decide(call, 0, BPF_JEQ, {0, self}, SECCOMP_RET_ALLOW);
  }
  filter.decide(kReportedMissing, failure(ENOSYS));
  filter.decide(failure(EPERM));
  return filter.install();
}

}  // namespace feedline::scout
