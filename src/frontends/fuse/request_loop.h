// Reads the kernel's requests, and runs each in a fiber on the thread that has read it.
//
// So a request that needn't wait costs no switch of threads, and takes no lock that other listeners take. One
// that waits for the source, or for room in the cache, goes on in an event loop and gives the thread back.
//
// A request may still block its thread, as in a read of a slow disk, so another thread starts to listen
// whenever the last listener takes a request. No more threads listen at once than there are cores, since the
// kernel wakes them round-robin and each has to be brought back into the processor's cache. The others are
// idle until a burst of requests needs them.
//
// While there is a SoleCaller, only one thread listens. A second one watches it, and takes over if it stalls.
#pragma once

#include <atomic>
#include <deque>

#include "base/fiber.h"
#include "base/thread_group.h"
#include "frontends/fuse/kernel_request.h"
#include "frontends/fuse/sole_caller.h"

namespace feedline::fuse {

/// Destroying it waits until the mount has ended.
class RequestLoop {
 public:
  struct Options {
    bool writable = false;

    /// A batched listener doesn't preempt readers, and so finds several requests when it is scheduled. That
    /// saves many readers of small files a quarter of their time, and slows a single reader of a large file.
    bool batched = false;
  };

  RequestLoop(const Fd& device, Options options);

  /// Handles the requests that an earlier worker has left in `memory`, and all that follow.
  Result<> start(fuse_session* session, Fd memory);
  [[nodiscard]] bool has_ended() const { return requests_.ended; }

 private:
  using Block = RequestMemory::Block;
  using RequestPtr = std::shared_ptr<KernelRequest>;

  /// Each group counts its fibers, so listeners on different cores use different groups.
  struct alignas(64) ListenerFibers : FiberGroup {};

  void recover();
  void listen(FiberGroup& fibers);
  bool allocate(Block& buffer, RequestPtr& request);
  bool receive(const Block& buffer);
  void end();
  void wake_listener();
  bool start_thread(void (RequestLoop::*run)(FiberGroup&)) FL_REQUIRES(mutex_);
  void stand_by(FiberGroup& fibers);

  /// Returns at once, unless a sole caller has a listener and that has no watcher.
  void watch_sole_listener();

  /// These return false if this thread is not needed as a listener.
  bool try_to_listen();
  bool wait_until_needed();

  const Fd& device_;
  const Options options_;
  const unsigned max_listening_;
  const bool has_spare_core_;
  fuse_session* session_ = nullptr;
  std::unique_ptr<RequestMemory> memory_;
  MountRequests requests_;
  std::deque<ListenerFibers> fibers_;
  std::atomic<unsigned> listening_ = 0;  // Includes threads that have been woken to listen.
  std::atomic<unsigned> idle_ = 0;       // Changes under mutex_.
  SoleCaller sole_caller_;
  std::atomic<bool> has_watcher_ = false;
  std::atomic<bool> has_standby_ = false;
  std::atomic<bool> seems_stalled_ = false;  // A standby or a watcher sets it, and each request clears it.

  Mutex mutex_;
  ConditionVariable listener_needed_;
  unsigned thread_count_ FL_GUARDED_BY(mutex_) = 0;
  unsigned pending_wakeups_ FL_GUARDED_BY(mutex_) = 0;
  ThreadGroup threads_;
};

}  // namespace feedline::fuse
