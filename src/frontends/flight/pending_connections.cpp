#include "frontends/flight/pending_connections.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "os/unix_socket.h"

namespace feedline::flight {
namespace {

/// A real client is pending only until its first call, so this is far more than a node's readers need.
constexpr std::size_t kMaxPending = 256;

/// Long enough for a TLS handshake and the first call on a very busy machine.
constexpr Duration kAuthenticationTimeout = 10s;

/// No connection is closed to make room before it is this old, so that a burst of real clients waits in the
/// listener's backlog. A flood still drains from that backlog at 1,000 connections a second.
constexpr Duration kMinPendingAge = 250ms;

constexpr Duration kOverdueCheckInterval = 500ms;

/// gRPC writes a mapped IPv4 address as IPv4, and the zone of a link-local address as a number.
std::string plain_host(std::string_view host) {
  constexpr std::string_view kMappedPrefix = "::ffff:";
  host.remove_prefix(host.starts_with(kMappedPrefix) && host.contains('.') ? kMappedPrefix.size() : 0);
  return std::string(host.substr(0, host.find('%')));
}

Result<HostAndPort> peer_of(const Fd& connection) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (::getpeername(connection.get(), address, &size) != 0 ||
      ::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return fail(ErrorKind::cancelled, "the client has gone");
  }
  return HostAndPort{.host = plain_host(host.data()),
                     .port = parse_number<std::uint16_t>(port.data()).value_or(0)};
}

}  // namespace

PendingConnections::PendingConnections()
    : timeout_check_(kOverdueCheckInterval, [this] { close_overdue(); }) {}

Result<> PendingConnections::add(const Fd& connection) {
  const HostAndPort peer = FL_TRY(peer_of(connection));
  const MutexLock lock(mutex_);
  while (const std::optional<Instant> later = make_room()) {
    const MutexUnlock unlocked(mutex_);
    std::this_thread::sleep_until(*later);
  }
  Fd copy(::fcntl(connection.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) {
    return fail_errno("cannot take a Flight connection");
  }
  by_host_[peer.host].push_back(
      {.socket = std::move(copy), .port = peer.port, .accepted = SteadyClock::now()});
  return {};
}

void PendingConnections::mark_authenticated(std::string_view peer) {
  // `peer` is "ipv4:127.0.0.1:5000" or "ipv6:%5B::1%5D:5000".
  const Result<HostAndPort> address = parse_host_and_port(percent_decode(peer.substr(peer.find(':') + 1)));
  const MutexLock lock(mutex_);
  const auto host = address ? by_host_.find(plain_host(address->host)) : by_host_.end();
  if (host == by_host_.end()) {
    return;
  }
  host->second.remove_if([&](const PendingConnection& pending) { return pending.port == address->port; });
  if (host->second.empty()) {
    by_host_.erase(host);
  }
}

std::optional<Instant> PendingConnections::make_room() {
  std::size_t count = 0;
  for (const auto& [host, connections] : by_host_) {
    count += connections.size();
  }
  if (count < kMaxPending) {
    return std::nullopt;
  }
  const Instant now = SteadyClock::now();
  const auto host = std::ranges::max_element(by_host_, {}, [&](const auto& entry) {
    return std::pair(entry.second.size(), now - entry.second.front().accepted);
  });
  const PendingConnection& oldest = host->second.front();
  if (now < oldest.accepted + kMinPendingAge) {
    return oldest.accepted + kMinPendingAge;
  }
  ::shutdown(oldest.socket.get(), SHUT_RDWR);
  host->second.pop_front();
  if (host->second.empty()) {
    by_host_.erase(host);
  }
  return std::nullopt;
}

void PendingConnections::close_overdue() {
  const Instant now = SteadyClock::now();
  const MutexLock lock(mutex_);
  for (auto& [host, connections] : by_host_) {
    connections.remove_if([&](const PendingConnection& pending) {
      if (now - pending.accepted > kAuthenticationTimeout) {
        ::shutdown(pending.socket.get(), SHUT_RDWR);
        return true;
      }
      return poll_one(pending.socket, 0, 0s) != 0;  // gRPC or the client has closed it.
    });
  }
  std::erase_if(by_host_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace feedline::flight
