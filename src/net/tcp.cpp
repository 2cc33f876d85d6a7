#include "net/tcp.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstring>
#include <memory>

namespace feedline {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

Result<AddressList> resolve_host(const HostAndPort& address) {
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV,
                        .ai_family = address.host.contains(':') ? AF_INET6 : AF_INET,
                        .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int code = ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &wanted, &found);
  if (code != 0) {
    return fail(ErrorKind::failed, "{}", ::gai_strerror(code));
  }
  return AddressList(found, &::freeaddrinfo);
}

}  // namespace

std::string HostAndPort::text() const {
  return host.contains(':') ? format_text("[{}]:{}", host, port) : format_text("{}:{}", host, port);
}

Result<HostAndPort> parse_host_and_port(std::string_view text) {
  const std::string_view clean = trim(text, " \t\r\n/");
  const std::size_t colon = clean.rfind(':');
  const std::optional<std::uint16_t> port = parse_number<std::uint16_t>(clean.substr(colon + 1));
  if (colon == std::string_view::npos || !port || clean.contains('/')) {
    return fail(ErrorKind::usage, "{} is not HOST:PORT. Write it as in 127.0.0.1:9400", printable(text));
  }
  return HostAndPort{.host = colon == 0 ? "0.0.0.0" : lower_case(trim(clean.substr(0, colon), "[]")),
                     .port = *port};
}

Result<ListeningSocket> listen_tcp(const HostAndPort& address, ListenScope scope) {
  const AddressList found =
      FL_TRY(resolve_host(address).transform_error(with_context("cannot listen on " + address.text())));
  auto* ipv4 = reinterpret_cast<sockaddr_in*>(found->ai_addr);
  auto* ipv6 = reinterpret_cast<sockaddr_in6*>(found->ai_addr);
  const bool is_ipv6 = found->ai_family == AF_INET6;
  const bool is_loopback = is_ipv6 ? IN6_IS_ADDR_LOOPBACK(&ipv6->sin6_addr)
                                   : ntohl(ipv4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  if (!is_loopback && scope == ListenScope::loopback) {
    return fail(ErrorKind::denied, "{} is beyond loopback", address.text());
  }

  Fd socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return fail(ErrorKind::failed, "{}", fail_errno("cannot listen on {}", address.text()).error().message);
  }
  return describe_listener(std::move(socket));
}

Result<ListeningSocket> describe_listener(Fd socket) {
  sockaddr_in6 ipv6{};
  socklen_t size = sizeof ipv6;
  if (::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&ipv6), &size) != 0) {
    return fail_errno("cannot tell where a socket listens");
  }
  sockaddr_in ipv4{};
  std::memcpy(&ipv4, &ipv6, sizeof ipv4);
  const bool is_ipv6 = ipv6.sin6_family == AF_INET6;
  return ListeningSocket{
      .socket = std::move(socket),
      .port = ntohs(is_ipv6 ? ipv6.sin6_port : ipv4.sin_port),
      .is_wildcard = is_ipv6 ? IN6_IS_ADDR_UNSPECIFIED(&ipv6.sin6_addr) : ipv4.sin_addr.s_addr == INADDR_ANY};
}

Result<Fd> connect_tcp(const HostAndPort& address, Duration timeout) {
  const AddressList found = FL_TRY(resolve_host(address).transform_error(with_context(address.text())));
  Fd socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval send_timeout{.tv_sec = timeout / 1s, .tv_usec = timeout % 1s / 1us};
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &send_timeout, sizeof send_timeout);
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (::connect(socket.get(), found->ai_addr, found->ai_addrlen) != 0) {
    return fail_system(errno == EINPROGRESS ? ETIMEDOUT : errno, address.text());
  }
  return socket;
}

}  // namespace feedline
