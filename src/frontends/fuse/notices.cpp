#include "frontends/fuse/notices.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/packing.h"
#include "base/socket.h"
#include "frontends/fuse/wire.h"

namespace feedline::fuse {

bool Notices::send(std::string_view notice, const Cancel& cancel) {
  while (::send(socket_.get(), notice.data(), notice.size(), MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
    if (errno != EAGAIN || cancel()) {
      return false;
    }
    poll_one(socket_, POLLOUT, kCancelPoll);
  }
  return true;
}

void Notices::settle(const Cancel& cancel) {
  // A receipt is a time, so one that an earlier worker asked for settles nothing.
  const Receipt asked = SteadyClock::now().time_since_epoch().count();
  if (!send(bytes_of(asked), cancel)) {
    return;
  }
  for (bool ended = false; !ended && !cancel(); ended = (poll_one(socket_, POLLIN, 1ms) & POLLHUP) != 0) {
    const MutexLock lock(mutex_);
    for (Receipt receipt = 0; ::recv(socket_.get(), &receipt, sizeof receipt, MSG_DONTWAIT) > 0;) {
      settled_ = std::max(settled_, receipt);
    }
    if (settled_ >= asked) {
      return;
    }
  }
}

}  // namespace feedline::fuse
