#pragma once

#include <string_view>

#include "base/cancel.h"
#include "base/mutex.h"
#include "os/fd.h"

namespace feedline::fuse {

/// A `Cancel` for a notification that is dropped if the socket to the supervisor is full.
inline bool dont_wait() {
  return true;
}

/// Sends invalidations to the kernel, through the supervisor. Thread-safe.
class KernelNotifier {
 public:
  explicit KernelNotifier(Fd socket) : socket_(std::move(socket)) {}

  /// Returns false if cancelled while the socket to the supervisor was full.
  bool send(std::string_view notification, const Cancel& cancel);

  /// Waits until the kernel has received every notification that was sent.
  void flush(const Cancel& cancel);

 private:
  bool has_echo_of(std::uint64_t marker);

  const Fd socket_;
  Mutex mutex_;
  std::uint64_t flushed_ FL_GUARDED_BY(mutex_) = 0;  // The latest marker that the supervisor has echoed.
};

}  // namespace feedline::fuse
