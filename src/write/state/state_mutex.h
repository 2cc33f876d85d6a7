// The one lock of a workspace. The overlay, the open files, the upload queue and the journal share it, so
// that a request changes all of them in one step and one journal record. It is released for every wait, and
// for the I/O of the journal and of staging files.

#pragma once

#include <mutex>

#include "base/cancel.h"
#include "base/mutex.h"

namespace feedline::writing {

/// Stands for a workspace's StateMutex in annotations. Clang can't tell that the references in several
/// objects name the same mutex, so all of them name this empty constant. No thread locks two workspaces.
inline constexpr struct FL_THREAD_ANNOTATION(capability("mutex")) StateCapability {
} kStateLock;

class StateMutex {
 public:
  // The analysis is off in these two, since it can't know that mutex_ is kStateLock.
  void lock() FL_THREAD_ANNOTATION(acquire_capability(kStateLock)) FL_NO_THREAD_SAFETY_ANALYSIS {
    mutex_.lock();
  }
  void unlock() FL_THREAD_ANNOTATION(release_capability(kStateLock)) FL_NO_THREAD_SAFETY_ANALYSIS {
    mutex_.unlock();
  }

  /// Releases the lock while `work` runs. Any state may have changed when this returns.
  auto unlocked(const auto& work) FL_REQUIRES(kStateLock) FL_NO_THREAD_SAFETY_ANALYSIS {
    const std::unique_ptr<Mutex, Relock> relock(&mutex_);
    mutex_.unlock();
    return work();
  }

  /// Wakes the uploader, since a change may be able to start.
  void notify_work() { work_.notify_one(); }

  /// Wakes all waiters, since an upload attempt has ended or a file was released.
  void notify_progress() { progress_.notify_all(); }

  // These release the lock while they wait. `ready` is called with the lock held.

  void wait_for_work(Instant deadline) FL_REQUIRES(kStateLock) {
    work_.wait_until(HeldLock(mutex_).lock, deadline);
  }

  /// Waits for one notification at most.
  void wait_for_progress(Duration timeout) FL_REQUIRES(kStateLock) {
    progress_.wait_for(HeldLock(mutex_).lock, timeout);
  }
  void wait_for_progress(Duration timeout, const auto& ready) FL_REQUIRES(kStateLock) {
    progress_.wait_for(HeldLock(mutex_).lock, timeout, ready);
  }

  /// Returns false if cancelled first.
  [[nodiscard]] bool wait_for_progress(const Cancel& cancel, const auto& ready) FL_REQUIRES(kStateLock) {
    return wait_for(progress_, HeldLock(mutex_).lock, cancel, ready);
  }

  /// The same for a condition that has a notification of its own.
  [[nodiscard]] bool wait(ConditionVariable& changed, const Cancel& cancel, const auto& ready)
      FL_REQUIRES(kStateLock) {
    return wait_for(changed, HeldLock(mutex_).lock, cancel, ready);
  }
  void wait(ConditionVariable& changed, const auto& ready) FL_REQUIRES(kStateLock) {
    changed.wait(HeldLock(mutex_).lock, ready);
  }

 private:
  struct Relock {
    void operator()(Mutex* mutex) const FL_NO_THREAD_SAFETY_ANALYSIS { mutex->lock(); }
  };

  /// Lets a condition variable wait with a mutex that the caller has locked, and leaves that locked.
  struct HeldLock {
    explicit HeldLock(Mutex& mutex) : adopted(mutex, std::adopt_lock) {}
    ~HeldLock() { adopted.release(); }
    std::unique_lock<Mutex> adopted;
    std::unique_lock<Mutex>& lock = adopted;
  };

  Mutex mutex_;
  ConditionVariable work_;
  ConditionVariable progress_;
};

class FL_THREAD_ANNOTATION(scoped_lockable) StateLock {
 public:
  explicit StateLock(StateMutex& mutex) FL_THREAD_ANNOTATION(acquire_capability(kStateLock)) : mutex_(mutex) {
    mutex_.lock();
  }
  StateLock(StateLock&&) = delete;
  ~StateLock() FL_THREAD_ANNOTATION(release_capability()) { mutex_.unlock(); }

 private:
  StateMutex& mutex_;
};

}  // namespace feedline::writing
