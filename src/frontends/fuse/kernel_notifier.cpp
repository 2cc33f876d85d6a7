#include "frontends/fuse/kernel_notifier.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/packing.h"
#include "frontends/fuse/kernel/kernel_messages.h"
#include "os/unix_socket.h"

namespace feedline::fuse {

bool KernelNotifier::send(std::string_view notification, const Cancel& cancel) {
  while (::send(socket_.get(), notification.data(), notification.size(), MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
    if (errno != EAGAIN || cancel()) {
      return false;
    }
    poll_one(socket_, POLLOUT, kCancelPoll);
  }
  return true;
}

void KernelNotifier::flush(const Cancel& cancel) {
  // A marker is a timestamp, so the echo of an earlier worker's marker can't end this wait.
  const FlushMarker marker = SteadyClock::now().time_since_epoch().count();
  if (!send(bytes_of(marker), cancel)) {
    return;
  }
  for (bool ended = false; !ended && !cancel(); ended = (poll_one(socket_, POLLIN, 1ms) & POLLHUP) != 0) {
    const MutexLock lock(mutex_);
    for (FlushMarker echoed = 0; ::recv(socket_.get(), &echoed, sizeof echoed, MSG_DONTWAIT) > 0;) {
      flushed_ = std::max(flushed_, echoed);
    }
    if (flushed_ >= marker) {
      return;
    }
  }
}

}  // namespace feedline::fuse
