// Locks that Clang's thread-safety analysis understands. `./dev lint` runs the analysis.
#pragma once

#include <mutex>

#ifdef __clang__
#define FL_THREAD_ANNOTATION(annotation) __attribute__((annotation))
#else
#define FL_THREAD_ANNOTATION(annotation)
#endif

/// The field may be used only while this mutex is held.
#define FL_GUARDED_BY(mutex) FL_THREAD_ANNOTATION(guarded_by(mutex))

/// The caller of the function or lambda must hold these mutexes.
#define FL_REQUIRES(...) FL_THREAD_ANNOTATION(requires_capability(__VA_ARGS__))

/// The function takes these mutexes itself, so its caller must not hold them.
#define FL_EXCLUDES(...) FL_THREAD_ANNOTATION(locks_excluded(__VA_ARGS__))

/// Turns the analysis off for one function. A comment there says why its locking is right.
#define FL_NO_THREAD_SAFETY_ANALYSIS FL_THREAD_ANNOTATION(no_thread_safety_analysis)

/// For a function that uses a `thread_local`. The compiler must neither inline it nor reuse its result, since
/// the calling fiber may have changed threads between two calls.
#ifdef __clang__
#define FL_OPAQUE [[gnu::noinline]]
#else
#define FL_OPAQUE [[gnu::noipa]]
#endif

namespace feedline {

/// For short critical sections. Waiting for it blocks the thread, and so does any wait of a fiber that holds
/// it. AsyncMutex is for a lock that is held across waits.
class FL_THREAD_ANNOTATION(capability("mutex")) Mutex {
 public:
  /// Whether this thread holds a Mutex.
  static bool is_any_held();

  void lock() FL_THREAD_ANNOTATION(acquire_capability());
  bool try_lock() FL_THREAD_ANNOTATION(try_acquire_capability(true));
  void unlock() FL_THREAD_ANNOTATION(release_capability());

  /// Tells the analysis that the mutex is held, in a callback where it can't see that. It checks nothing.
  void assume_held() const FL_THREAD_ANNOTATION(assert_capability(this)) {}

 private:
  std::mutex mutex_;
};

/// Holds a mutex for a scope. A ConditionVariable can wait with it.
class FL_THREAD_ANNOTATION(scoped_lockable) MutexLock : public std::unique_lock<Mutex> {
 public:
  explicit MutexLock(Mutex& mutex) FL_THREAD_ANNOTATION(acquire_capability(mutex)) : unique_lock(mutex) {}
  MutexLock(MutexLock&&) = delete;
  ~MutexLock() FL_THREAD_ANNOTATION(release_capability()) = default;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): they add the annotations.
  void lock() FL_THREAD_ANNOTATION(acquire_capability()) { unique_lock::lock(); }
  void unlock() FL_THREAD_ANNOTATION(release_capability()) { unique_lock::unlock(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

/// Releases a held mutex for a scope, such as that of a request or a disk write.
class FL_THREAD_ANNOTATION(scoped_lockable) MutexUnlock {
 public:
  explicit MutexUnlock(Mutex& mutex)
      FL_THREAD_ANNOTATION(release_capability(mutex)) FL_NO_THREAD_SAFETY_ANALYSIS : mutex_(mutex) {
    mutex_.unlock();
  }
  MutexUnlock(MutexUnlock&&) = delete;
  ~MutexUnlock() FL_THREAD_ANNOTATION(release_capability()) FL_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); }

 private:
  Mutex& mutex_;
};

}  // namespace feedline
