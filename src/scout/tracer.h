// This folder is feedline-scout.so, the native half of a scout: a forked copy of a training job that runs
// `__getitem__` for coming samples, to learn what they read. python/feedline/_prefetch has the other half.
//
// A seccomp filter keeps the scout from changing anything, and turns its opens, reads and mmaps into SIGSYS.
// Mapped files raise SIGSEGV. The Tracer handles both. It lets an access to a mount through only if the bytes
// are ready, and otherwise records it and fails it at once. So the scout never waits for the source, and no
// failure reaches the kernel's page cache, which the job shares.
#pragma once

#include <ucontext.h>

#include <atomic>

#include "scout/mappings.h"
#include "scout/mount_paths.h"
#include "scout/trace.h"

namespace feedline::scout {

/// The state of the signal handlers. They may run on several threads at once.
class Tracer {
 public:
  /// Serializes the use of `trace` and `mappings`. A signal handler can't use a mutex.
  class Lock {
   public:
    explicit Lock(Tracer& tracer);
    Lock(Lock&&) = delete;
    ~Lock() { flag_.clear(); }

   private:
    std::atomic_flag& flag_;
  };

  /// Carries out a trapped system call, and returns its result.
  long on_system_call(long number, const mcontext_t& registers);

  /// Returns false if the address is in none of the mappings.
  bool on_fault(std::uintptr_t address, const mcontext_t& registers);

  /// Traces a mapping if its descriptor is of a file in a mount. It keeps a copy of the descriptor, and
  /// returns whether it has.
  bool trace_mapping(Mappings::Mapping mapping);

  MountPaths mounts;  ///< It doesn't change once the handlers are installed.
  Trace trace;
  Mappings mappings;
  std::uintptr_t stack_base = 0;  ///< Of the code that runs the sample.
  int stop_signal = 0;            ///< Is raised at each refusal, so that Python ends the sample.

 private:
  struct Call {
    long number;
    std::array<long, 6> arguments;
    std::int32_t site;

    [[nodiscard]] long run() const;
    /// How many bytes a read or a write asks to move.
    [[nodiscard]] std::uint64_t transferred_bytes() const;
  };

  [[nodiscard]] std::int32_t site_of(const mcontext_t& registers) const;

  /// Returns 0 if the access goes through, and otherwise a negative errno.
  long admit(const Access& access, const Path& path);
  long admit_path(int folder, long path, std::int32_t site, bool is_listed = false);

  long open(int folder, long path, long flags, std::int32_t site);
  long read(const Call& call);
  long map(const Call& call);

  std::atomic_flag is_locked_;
};

}  // namespace feedline::scout
