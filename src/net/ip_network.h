#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace feedline {

/// A range of IPv4 or IPv6 addresses. A single address is a range too.
class IpNetwork {
 public:
  /// Reads "10.0.0.0/8", "fd00::/8" or one address.
  static std::optional<IpNetwork> parse(std::string_view text);

  /// `address` must be of the family AF_INET or AF_INET6, and `mask` of the same or null.
  explicit IpNetwork(const sockaddr& address, const sockaddr* mask = nullptr);

  [[nodiscard]] bool contains(const IpNetwork& other) const;

  /// An IPv6 address that stands for an IPv4 address (mapped, NAT64 or 6to4) becomes that address.
  [[nodiscard]] IpNetwork unwrapped() const;

  /// Whether this is a loopback or link-local address, or that of a cloud's metadata service, which hands out
  /// the machine's credentials.
  [[nodiscard]] bool is_host_local() const;

  /// Whether the address is routable on the Internet. A cluster may still use such addresses internally.
  [[nodiscard]] bool is_global() const;

  [[nodiscard]] std::string text() const;

 private:
  IpNetwork(std::string_view bytes, std::size_t bits);

  std::string bytes_;  // 4 or 16 of them, with zeros after the first `bits_`.
  std::size_t bits_;
};

/// The subnets of this machine's interfaces, as they are now.
Result<std::vector<IpNetwork>> local_networks();

/// All addresses of a host name, of both families.
Result<std::vector<IpNetwork>> addresses_of(const std::string& host);

}  // namespace feedline
