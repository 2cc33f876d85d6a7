#include "frontends/http/http_connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "base/units.h"
#include "os/unix_socket.h"

namespace feedline::http {
namespace {

/// A client may stall this long on each send, as one does that processes a stream while it reads.
constexpr Duration kSendTimeout = 60s;
constexpr std::uint64_t kMaxSendfileBytes = 2 * kMiB;

constexpr Duration kLingerTimeout = 2s;

}  // namespace

Result<Certificate> load_certificate(const std::string& chain_file, const std::string& key_file) {
  Certificate context(SSL_CTX_new(TLS_server_method()), &SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), chain_file.c_str()) != 1) {
    return fail(ErrorKind::failed, "--tls-cert: {} is no readable certificate in PEM", chain_file);
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return fail(ErrorKind::failed, "--tls-key: {} is not that certificate's key, in PEM and with no password",
                key_file);
  }
  return context;
}

Connection::Connection(Fd socket, const Certificate& certificate)
    : socket_(std::move(socket)), tls_(certificate ? SSL_new(certificate.get()) : nullptr, SSL_free) {
  const int on = 1;
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (certificate) {
    SSL_set_fd(tls_.get(), socket_.get());
    SSL_set_accept_state(tls_.get());
  }
}

Result<std::size_t> Connection::call_with_deadline(Instant deadline, int direction, const auto& call) {
  shutdown_direction_ = direction;
  deadline_ = deadline;
  const ssize_t count = TEMP_FAILURE_RETRY(call());
  deadline_ = Instant::max();
  return count > 0 ? Result<std::size_t>(count) : cancelled();
}

Result<std::size_t> Connection::receive(std::span<char> buffer, Instant deadline) {
  // Without this check, a client could evade the deadline by never blocking when the accept thread looks.
  if (SteadyClock::now() > deadline) {
    timed_out_ = true;
    return cancelled();
  }
  // A timeout shuts down only reading, so that an error can still be sent. With TLS it shuts down both
  // directions, since a handshake may be stuck in writing.
  return call_with_deadline(deadline, tls_ ? SHUT_RDWR : SHUT_RD, [&]() -> ssize_t {
    return tls_ ? std::max(SSL_read(tls_.get(), buffer.data(), static_cast<int>(buffer.size())), 0)
                : ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
  });
}

Result<> Connection::send(std::string_view first, std::string_view second) {
  while (!first.empty() || !second.empty()) {
    if (first.empty()) {
      std::swap(first, second);
    }
    // NOLINTNEXTLINE(*-const-cast)
    std::array<iovec, 2> buffers{
        {{const_cast<char*>(first.data()), first.size()}, {const_cast<char*>(second.data()), second.size()}}};
    const msghdr message{.msg_iov = buffers.data(), .msg_iovlen = buffers.size()};
    const std::size_t count =
        FL_TRY(call_with_deadline(SteadyClock::now() + kSendTimeout, SHUT_RDWR, [&]() -> ssize_t {
          return tls_ ? std::max(SSL_write(tls_.get(), first.data(), static_cast<int>(first.size())), 0)
                      : ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
        }));
    second.remove_prefix(count - std::min(count, first.size()));
    first.remove_prefix(std::min(count, first.size()));
  }
  return {};
}

Result<> Connection::send_file(const Fd& file, std::uint64_t offset, std::uint64_t size) {
  for (auto next = static_cast<off_t>(offset); size > 0;) {
    size -= FL_TRY(call_with_deadline(SteadyClock::now() + kSendTimeout, SHUT_RDWR, [&] {
      return ::sendfile(socket_.get(), file.get(), &next, std::min(size, kMaxSendfileBytes));
    }));
  }
  return {};
}

void Connection::lingering_close() {
  ::shutdown(socket_.get(), SHUT_WR);
  std::array<char, 16 * kKiB> dropped{};
  const Instant deadline = SteadyClock::now() + kLingerTimeout;
  const auto drop = [&] { return ::recv(socket_.get(), dropped.data(), dropped.size(), 0); };
  while (SteadyClock::now() < deadline && call_with_deadline(deadline, SHUT_RDWR, drop)) {
  }
}

bool Connection::await_input(Duration timeout) {
  return (tls_ && SSL_has_pending(tls_.get()) != 0) || poll_one(socket_, POLLIN, timeout) != 0;
}

bool Connection::has_hung_up() const {
  return poll_one(socket_, POLLRDHUP, 0s) != 0;
}

bool Connection::is_writable() const {
  return poll_one(socket_, POLLOUT, 0s) == POLLOUT;
}

void Connection::enforce_deadline(Instant now) {
  if (now > deadline_.load()) {
    timed_out_ = true;
    ::shutdown(socket_.get(), shutdown_direction_);
  }
}

void Connection::disconnect() {
  idle_since_ = Instant::max();
  ::shutdown(socket_.get(), SHUT_RDWR);
}

}  // namespace feedline::http
