#include "frontends/fuse/kernel_notifier.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/packing.h"
#include "frontends/fuse/kernel/kernel_messages.h"
#include "os/unix_socket.h"

namespace feedline::fuse {
namespace {

// Many fibers may wait for the one socket, so they poll it.
constexpr Duration kFullSocketPoll = 1ms;
constexpr Duration kFirstEchoPoll = 50us;

}  // namespace

bool KernelNotifier::send(std::string_view notification, const Cancel& cancel) {
  while (::send(socket_.get(), notification.data(), notification.size(), MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
    if (errno != EAGAIN || cancel()) {
      return false;
    }
    sleep_until(SteadyClock::now() + kFullSocketPoll);
  }
  return true;
}

void KernelNotifier::flush(const Cancel& cancel) {
  // A marker is a timestamp, so the echo of an earlier worker's marker can't end this wait.
  const FlushMarker marker = SteadyClock::now().time_since_epoch().count();
  if (!send(bytes_of(marker), cancel)) {
    return;
  }
  // The echo is usually quick, but the kernel may block an earlier notification for as long as a request
  // waits.
  for (Duration pause = kFirstEchoPoll; !has_echo_of(marker) && !cancel();
       pause = std::min(2 * pause, kCancelPoll)) {
    if ((poll_one(socket_, 0, 0s) & POLLHUP) != 0) {
      return;
    }
    sleep_until(SteadyClock::now() + pause);
  }
}

bool KernelNotifier::has_echo_of(std::uint64_t marker) {
  const MutexLock lock(mutex_);
  for (FlushMarker echoed = 0; ::recv(socket_.get(), &echoed, sizeof echoed, MSG_DONTWAIT) > 0;) {
    flushed_ = std::max(flushed_, echoed);
  }
  return flushed_ >= marker;
}

}  // namespace feedline::fuse
