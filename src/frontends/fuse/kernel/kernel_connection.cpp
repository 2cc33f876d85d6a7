#include "frontends/fuse/kernel/kernel_connection.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/packing.h"
#include "frontends/fuse/kernel/callers.h"
#include "frontends/fuse/kernel/kernel_messages.h"
#include "frontends/fuse/kernel/mount_point.h"
#include "frontends/fuse/kernel/request_memory.h"
#include "os/unix_socket.h"

namespace feedline::fuse {

Result<std::unique_ptr<KernelConnection>> KernelConnection::open(Fd device) {
  std::unique_ptr<KernelConnection> connection(new KernelConnection());
  connection->device_ = std::move(device);
  connection->requests_ = FL_TRY(RequestMemory::create());
  connection->inodes_ = Fd(::memfd_create("feedline-nodes", MFD_CLOEXEC));
  std::array<char, FUSE_MIN_READ_BUFFER> init{};
  const ssize_t size = connection->inodes_ ? ::read(connection->device_.get(), init.data(), init.size()) : -1;
  if (size < 0) {
    return fail_errno("cannot connect to the kernel");
  }
  connection->init_.assign(init.data(), size);
  FL_TRY(connection->start_relay());
  return connection;
}

Result<std::unique_ptr<KernelConnection>> KernelConnection::adopt(std::vector<Fd> descriptors,
                                                                  std::string init) {
  if (descriptors.size() < 3) {
    return fail(ErrorKind::failed, "its descriptors did not arrive. Raise the limit on open files");
  }
  descriptors.resize(4);
  std::unique_ptr<KernelConnection> connection(new KernelConnection());
  connection->device_ = std::move(descriptors[0]);
  connection->inodes_ = std::move(descriptors[1]);
  connection->requests_ = std::move(descriptors[3]);
  connection->init_ = std::move(init);
  FL_TRY(connection->start_relay());
  return connection;
}

Result<> KernelConnection::start_relay() {
  std::tie(notifications_, worker_notifications_) = FL_TRY(socket_pair(SOCK_SEQPACKET));
  relay_ = std::jthread([this] { relay_notifications(); });
  return {};
}

std::vector<int> KernelConnection::descriptors() const {
  std::vector<int> all{device_.get(), inodes_.get(), worker_notifications_.get(), requests_.get()};
  std::erase(all, -1);
  return all;
}

KernelConnection::~KernelConnection() {
  ::shutdown(notifications_.get(), SHUT_RDWR);
  // The kernel may be blocking the last notification until a request gets its reply, and no worker is left.
  refuse_requests(relay_.joinable() && !has_ended());
  relay_ = {};
}

void KernelConnection::hide_expire_only() {
  init_ = init_without_expire_only(init_);
  expire_only_ = false;
}

bool KernelConnection::has_ended() const {
  return is_unmounted(device_);
}

void KernelConnection::refuse_requests(bool refuse) {
  const MutexLock lock(mutex_);
  refuser_ = {};
  if (refuse) {
    refuser_ = std::jthread([this](const std::stop_token& stop) { refuse_until(stop); });
  }
}

void KernelConnection::cancel_requests_of_killed_readers() const {
  constexpr auto kReadingOpcodes =
      std::to_array<std::uint32_t>({FUSE_LOOKUP, FUSE_GETATTR, FUSE_READLINK, FUSE_READ, FUSE_READDIRPLUS});
  RecentCallers callers;
  for (const fuse_in_header& request : RequestMemory::headers_in(requests_)) {
    if (!std::ranges::contains(kReadingOpcodes, request.opcode) || !awaits_reply(device_, request.unique)) {
      continue;
    }
    // For a caller that we can't see, any signal counts as fatal.
    const pid_t process = callers.process_of(static_cast<pid_t>(request.pid));
    if (process != 0 ? callers.is_ending(process) : repeat_interrupt(device_, request.unique)) {
      reply_errno(device_, request, EINTR);
    }
  }
}

/// The kernel may block a notification, uninterruptibly, until some request gets its reply. A worker that
/// sent the notification itself could then neither reply nor be killed.
void KernelConnection::relay_notifications() const {
  std::array<char, FUSE_MIN_READ_BUFFER> message{};
  for (ssize_t size = 0;
       (size = TEMP_FAILURE_RETRY(::recv(notifications_.get(), message.data(), message.size(), 0))) > 0;) {
    if (size == sizeof(FlushMarker)) {
      ::send(notifications_.get(), message.data(), size, MSG_NOSIGNAL | MSG_DONTWAIT);
    } else {
      const std::string_view received(message.data(), size);
      const std::string notification =
          expire_only_ ? std::string(received) : notification_without_expire_only(received);
      // The write fails if the kernel has forgotten the file.
      std::ignore = ::write(device_.get(), notification.data(), notification.size());
    }
  }
}

void KernelConnection::refuse_left_requests() const {
  for (const fuse_in_header& request : RequestMemory::headers_in(requests_)) {
    reply_errno(device_, request, EIO);
  }
}

void KernelConnection::refuse_until(const std::stop_token& stop) const {
  const int flags = ::fcntl(device_.get(), F_GETFL);
  ::fcntl(device_.get(), F_SETFL, flags | O_NONBLOCK);
  refuse_left_requests();
  const auto buffer = std::make_unique_for_overwrite<char[]>(kRequestBufferBytes);
  while (!stop.stop_requested() && (poll_one(device_, POLLIN, kCancelPoll) & POLLERR) == 0) {
    const ssize_t size = ::read(device_.get(), buffer.get(), kRequestBufferBytes);
    std::string_view request(buffer.get(), std::max<ssize_t>(size, 0));
    const auto header = unpack<fuse_in_header>(request);
    if (header && needs_reply(*header)) {
      reply_errno(device_, *header, EIO);
    }
  }
  ::fcntl(device_.get(), F_SETFL, flags);
}

}  // namespace feedline::fuse
