// Reads the kernel's requests, each on the thread that will handle it.
//
// One thread is always listening, so a request that waits for the source blocks no other. Only a few threads
// listen at once, since the kernel wakes them round-robin and each has to be brought back into the
// processor's cache. The others are idle until a burst of requests needs them.
#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "base/condition_variable.h"
#include "base/mutex.h"
#include "base/thread_group.h"
#include "os/fd.h"

namespace feedline::fuse {

/// How many background reads, which no process is blocked in, the kernel may have in flight.
inline constexpr unsigned kMaxBackground = 1024;

/// Destroying it waits until the mount has ended.
class RequestLoop {
 public:
  using Handler = std::function<void(std::span<char> request)>;

  /// A `batched` listener doesn't preempt readers, and so finds several requests when it is scheduled. That
  /// saves many readers of small files a quarter of their time, and slows a single reader of a large file.
  RequestLoop(const Fd& device, bool batched, Handler handler);

  void start();
  [[nodiscard]] bool has_ended() const { return ended_; }

 private:
  using Buffer = std::vector<char>;

  void serve();
  Buffer take_buffer();
  void return_buffer(Buffer buffer);
  std::span<char> receive(std::span<char> buffer);
  void wake_listener() FL_REQUIRES(mutex_);

  /// Returns false if this thread is no longer needed.
  bool return_to_listening();

  const Fd& device_;
  const bool batched_;
  const Handler handler_;
  const unsigned max_listening_;
  std::atomic<bool> ended_ = false;

  Mutex mutex_;
  ConditionVariable listener_needed_;
  ConditionVariable buffer_returned_;
  std::vector<Buffer> spare_buffers_ FL_GUARDED_BY(mutex_);
  unsigned buffers_in_use_ FL_GUARDED_BY(mutex_) = 0;
  unsigned thread_count_ FL_GUARDED_BY(mutex_) = 0;
  unsigned listening_ FL_GUARDED_BY(mutex_) = 0;  // Includes threads that have been woken to listen.
  unsigned idle_ FL_GUARDED_BY(mutex_) = 0;
  unsigned pending_wakeups_ FL_GUARDED_BY(mutex_) = 0;
  ThreadGroup threads_;
};

}  // namespace feedline::fuse
