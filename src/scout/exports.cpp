// The functions that python/feedline/_prefetch/tracer.py calls, and the signal handlers.
#include <fcntl.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdlib>
#include <new>

#include "scout/sandbox.h"
#include "scout/system_call.h"
#include "scout/tracer.h"

#define FL_SCOUT_EXPORT extern "C" [[gnu::visibility("default")]]

namespace feedline::scout {
namespace {

/// Signal handlers can reach only globals. This one is never destroyed, since they may run until the exit.
Tracer& tracer() {
  // The memory of `calloc` is zero without being touched, and most of the tables never are.
  static Tracer& instance = *new (std::calloc(1, sizeof(Tracer))) Tracer;
  return instance;
}

/// Exits as a shell would report the signal, but leaves no core dump and no line in the kernel's log.
void exit_at_signal(int number, siginfo_t* /*info*/, void* /*context*/) {
  constexpr int kSignalStatus = 128;
  system_call(SYS_exit_group, kSignalStatus + number);
}

void handle_system_call(int /*number*/, siginfo_t* info, void* context) {
  mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
  registers.gregs[REG_RAX] = tracer().on_system_call(info->si_syscall, registers);
}

void handle_fault(int number, siginfo_t* info, void* context) {
  if (!tracer().on_fault(reinterpret_cast<std::uintptr_t>(info->si_addr),
                         static_cast<ucontext_t*>(context)->uc_mcontext)) {
    exit_at_signal(number, info, context);
  }
}

void install_handler(int number, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action{};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  ::sigaction(number, &action, nullptr);
}

}  // namespace

FL_SCOUT_EXPORT void scout_add_mount(const char* folder, std::uint64_t device) {
  tracer().mounts.add(folder, device);
}

/// Returns whether the process is in the sandbox now.
FL_SCOUT_EXPORT bool scout_enter_sandbox(int stop_signal) {
  tracer().stop_signal = stop_signal;
  install_handler(SIGSYS, &handle_system_call);
  install_handler(SIGSEGV, &handle_fault);
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL}) {
    install_handler(number, &exit_at_signal);
  }
  return install_sandbox();
}

/// Takes over a mapping that the scout has inherited: of the open `file`, or of shared memory if that is -1.
/// Returns whether it has.
FL_SCOUT_EXPORT bool scout_add_mapping(std::uint64_t start, std::uint64_t length, int protection, int file,
                                       std::uint64_t offset) {
  const Mappings::Mapping mapping{
      .start = start, .length = length, .protection = protection, .file = file, .offset = offset};
  return file >= 0 ? tracer().trace_mapping(mapping) : tracer().mappings.add(mapping);
}

/// Returns the path with its links resolved if it lies in a mount, and otherwise null.
FL_SCOUT_EXPORT const char* scout_resolve(const char* path) {
  static Path resolved;
  return tracer().mounts.resolve(AT_FDCWD, path, resolved) ? resolved.c_str() : nullptr;
}

FL_SCOUT_EXPORT void scout_mark_ready(const char* path, std::uint64_t offset, std::uint64_t length) {
  const Tracer::Lock lock(tracer());
  tracer().trace.mark_ready(path, offset, length);
}

FL_SCOUT_EXPORT void scout_set_stop(std::int32_t site, std::uint32_t occurrence, bool stops) {
  const Tracer::Lock lock(tracer());
  tracer().trace.set_stop(site, occurrence, stops);
}

FL_SCOUT_EXPORT void scout_begin_sample(bool uses_stops) {
  const Tracer::Lock lock(tracer());
  tracer().stack_base = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  tracer().mappings.close_touched();
  tracer().trace.begin(uses_stops);
}

/// Returns `Trace::report`, which is valid until the next call.
FL_SCOUT_EXPORT const char* scout_end_sample(std::uint64_t* size) {
  static std::string report;
  {
    const Tracer::Lock lock(tracer());
    tracer().trace.end();
    tracer().mappings.close_touched();
  }
  // Allocating may unmap memory, and the handler of that takes the lock.
  report = tracer().trace.report();
  *size = report.size();
  return report.data();
}

}  // namespace feedline::scout
