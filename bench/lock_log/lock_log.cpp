// feedline-lock-log.so, for LD_PRELOAD: logs each pthread mutex and read-write lock that a process takes.
//
// The log is the file $FEEDLINE_LOCK_LOG/PID, which bench/harness/counters.py reads while the process runs.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string>

namespace {

struct Acquisition {
  const void* lock;
  const void* caller;
};

struct LockLog {
  std::atomic<std::uint64_t> count;
  std::array<Acquisition, 1U << 16U> ring;
};

LockLog* map_log() noexcept {
  const char* folder = std::getenv("FEEDLINE_LOCK_LOG");  // NOLINT(concurrency-mt-unsafe): before `main`.
  if (folder == nullptr) {
    return nullptr;
  }
  const std::string path = std::string(folder) + '/' + std::to_string(::getpid());
  const int file = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  void* mapping = ::ftruncate(file, sizeof(LockLog)) == 0
                      ? ::mmap(nullptr, sizeof(LockLog), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                      : MAP_FAILED;
  ::close(file);
  return mapping == MAP_FAILED ? nullptr : static_cast<LockLog*>(mapping);
}

/// Null while the libraries that are initialized before this one take locks.
LockLog* const lock_log = map_log();

}  // namespace

// Defines the function `name`, which logs its call and passes it on to the C library.
// NOLINTBEGIN(bugprone-macro-parentheses): `Lock` is a type.
#define FL_LOG_CALLS(name, Lock)                                                                       \
  extern "C" int name(Lock* lock) noexcept {                                                           \
    static const auto original = reinterpret_cast<int (*)(Lock*)>(::dlsym(RTLD_NEXT, #name));          \
    if (lock_log != nullptr) {                                                                         \
      lock_log->ring[lock_log->count++ % lock_log->ring.size()] = {lock, __builtin_return_address(0)}; \
    }                                                                                                  \
    return original(lock);                                                                             \
  }
// NOLINTEND(bugprone-macro-parentheses)

FL_LOG_CALLS(pthread_mutex_lock, pthread_mutex_t)
FL_LOG_CALLS(pthread_mutex_trylock, pthread_mutex_t)
FL_LOG_CALLS(pthread_rwlock_rdlock, pthread_rwlock_t)
FL_LOG_CALLS(pthread_rwlock_tryrdlock, pthread_rwlock_t)
FL_LOG_CALLS(pthread_rwlock_wrlock, pthread_rwlock_t)
FL_LOG_CALLS(pthread_rwlock_trywrlock, pthread_rwlock_t)
