// Takes the kernel's requests, each on the thread that will answer it.
//
// One thread is always listening, so a request that waits for the source holds up no other. Only a few
// listen at once, since the kernel wakes them in turn and each has to be brought back into the processor's
// cache. The others rest until a burst needs them.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <span>

#include "base/mutex.h"
#include "base/thread_group.h"
#include "os/fd.h"

namespace feedline::fuse {

/// How many reads the kernel may have under way with nobody blocked in them.
inline constexpr unsigned kMaxBackground = 1024;

/// Destroying it waits until the mount has ended.
class RequestLoop {
 public:
  using Handler = std::function<void(std::span<char> request)>;

  /// A `batched` listener doesn't push readers off the processor, and so finds several requests when its turn
  /// comes. That saves many readers of small files a quarter of their time, and slows one reader of a large
  /// file.
  RequestLoop(const Fd& device, bool batched, Handler handler);

  void start();
  [[nodiscard]] bool has_ended() const { return ended_; }

 private:
  using Buffer = std::vector<char>;

  void serve();
  Buffer take_buffer();
  void return_buffer(Buffer buffer);
  std::span<char> receive(std::span<char> buffer);
  void wake_listener();

  /// Returns false if this thread is no longer needed.
  bool return_to_listening();

  const Fd& device_;
  const bool batched_;
  const Handler handler_;
  const unsigned max_listening_;
  std::atomic<bool> ended_ = false;

  Mutex mutex_;  // Guards all of the below but threads_.
  std::condition_variable listener_needed_;
  std::condition_variable buffer_returned_;
  std::vector<Buffer> spare_buffers_;
  unsigned buffers_in_use_ = 0;
  unsigned thread_count_ = 0;
  unsigned listening_ = 0;  // With those on their way.
  unsigned idle_ = 0;
  unsigned pending_wakeups_ = 0;
  ThreadGroup threads_;
};

}  // namespace feedline::fuse
