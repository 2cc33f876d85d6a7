#pragma once

#include <string>

#include "base/clock.h"
#include "os/fd.h"

namespace feedline {

struct HostAndPort {
  std::string host;  ///< With no brackets.
  std::uint16_t port = 0;

  [[nodiscard]] std::string text() const;
};

/// HOST:PORT or [IPV6]:PORT. With no host, it stands for all of the machine's addresses.
Result<HostAndPort> parse_host_and_port(std::string_view text);

struct ListeningSocket {
  Fd socket;  ///< Accepting doesn't block.
  std::uint16_t port = 0;
  bool is_wildcard = false;
};

enum class ListenScope : std::uint8_t { loopback, any };

/// Port 0 stands for a free one. Fails as `denied`, without listening, if `scope` doesn't allow the address.
Result<ListeningSocket> listen_tcp(const HostAndPort& address, ListenScope scope);

/// Describes a socket that is listening already.
Result<ListeningSocket> describe_listener(Fd socket);

/// Returns a blocking socket with TCP_NODELAY set.
Result<Fd> connect_tcp(const HostAndPort& address, Duration timeout);

}  // namespace feedline
