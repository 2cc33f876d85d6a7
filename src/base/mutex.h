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

namespace feedline {

class FL_THREAD_ANNOTATION(capability("mutex")) Mutex {
 public:
  /// Tells the analysis that the mutex is held, in a callback where it can't see that. It checks nothing.
  void assume_held() const FL_THREAD_ANNOTATION(assert_capability(this)) {}

 private:
  friend class MutexLock;
  friend class MutexUnlock;
  std::mutex mutex_;
};

/// Holds a mutex for a scope. A std::condition_variable can wait with it.
class FL_THREAD_ANNOTATION(scoped_lockable) MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) FL_THREAD_ANNOTATION(acquire_capability(mutex))
      : unique_lock(mutex.mutex_) {}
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
  explicit MutexUnlock(Mutex& mutex) FL_THREAD_ANNOTATION(release_capability(mutex)) : mutex_(mutex.mutex_) {
    mutex_.unlock();
  }
  MutexUnlock(MutexUnlock&&) = delete;
  ~MutexUnlock() FL_THREAD_ANNOTATION(release_capability()) { mutex_.lock(); }

 private:
  std::mutex& mutex_;
};

}  // namespace feedline
