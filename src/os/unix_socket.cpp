#include "os/unix_socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>

namespace feedline {
namespace {

constexpr std::size_t kMaxDescriptors = 8;

struct alignas(cmsghdr) ControlMessageBuffer : std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> {};

/// Calls `bind` or `connect`. The folder is reached through a descriptor, since an address holds 107 bytes.
Result<Fd> socket_at(const std::filesystem::path& path, int (*call)(int, const sockaddr*, socklen_t)) {
  const Fd folder = FL_TRY(open_file(path.parent_path(), O_PATH | O_DIRECTORY));
  sockaddr_un address{.sun_family = AF_UNIX};
  (folder.path() / path.filename()).native().copy(address.sun_path, sizeof address.sun_path - 1);
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return fail_system(errno == ECONNREFUSED ? ENOENT : errno, "cannot use the socket " + path.native());
  }
  return socket;
}

}  // namespace

Result<Fd> listen_unix(const std::string& path) {
  ::unlink(path.c_str());
  Fd socket = FL_TRY(socket_at(path, &::bind));
  if (::chmod(path.c_str(), S_IRUSR | S_IWUSR) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    return fail_errno("cannot listen at {}", path);
  }
  return socket;
}

Result<Fd> connect_unix(const std::string& path) {
  return socket_at(path, &::connect);
}

Result<Fd> accept_owner(const Fd& listener) {
  Fd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!socket || ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return fail_errno("cannot accept a connection");
  }
  if (peer.uid != ::geteuid() && peer.uid != 0) {
    return fail(ErrorKind::denied, "refused a connection of user {}", peer.uid);
  }
  return socket;
}

Result<std::pair<Fd, Fd>> socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot make a socket");
  }
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

Result<> send_all(const Fd& socket, std::string_view bytes, std::span<const int> descriptors) {
  while (!bytes.empty()) {
    // NOLINTNEXTLINE(*-const-cast)
    iovec piece{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};
    msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
    ControlMessageBuffer control{};
    if (!descriptors.empty()) {
      const std::size_t size = std::min(descriptors.size(), kMaxDescriptors) * sizeof(int);
      message.msg_control = control.data();
      message.msg_controllen = CMSG_SPACE(size);
      cmsghdr* header = CMSG_FIRSTHDR(&message);
      *header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
      std::memcpy(CMSG_DATA(header), descriptors.data(), size);
    }
    const ssize_t count = TEMP_FAILURE_RETRY(::sendmsg(socket.get(), &message, MSG_NOSIGNAL));
    if (count < 0) {
      return fail(ErrorKind::unavailable, "the connection has ended");
    }
    bytes.remove_prefix(count);
    descriptors = {};
  }
  return {};
}

Result<> receive_all(const Fd& socket, std::span<char> buffer, std::vector<Fd>& descriptors,
                     const Cancel& cancel) {
  while (!buffer.empty()) {
    while (poll_one(socket, POLLIN, kCancelPoll) == 0) {
      if (cancel()) {
        return cancelled();
      }
    }
    iovec piece{.iov_base = buffer.data(), .iov_len = buffer.size()};
    ControlMessageBuffer control{};
    msghdr message{
        .msg_iov = &piece, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    const ssize_t count = TEMP_FAILURE_RETRY(::recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC));
    if (count <= 0) {
      return fail(ErrorKind::unavailable, "the connection has ended");
    }
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
        header != nullptr && header->cmsg_type == SCM_RIGHTS) {
      for (std::size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
        int descriptor = -1;
        std::memcpy(&descriptor, CMSG_DATA(header) + at, sizeof descriptor);
        descriptors.emplace_back(descriptor);
      }
    }
    buffer = buffer.subspan(count);
  }
  return {};
}

int poll_one(const Fd& file, int events, Duration timeout) {
  pollfd watch{.fd = file.get(), .events = static_cast<short>(events)};
  return ::poll(&watch, 1, static_cast<int>(timeout / 1ms)) > 0 ? watch.revents : 0;
}

}  // namespace feedline
