// Limits the hosts that a tenant's requests may reach.
//
// These requests are sent from the node, so the tenant's own network policies don't apply to them. By default
// they reach only the Internet. The rules come from the environment of the process that connects, and never
// from the caller's. So a change of the rules also applies to stored callers, and to requests made on behalf
// of peers.
#pragma once

#include "net/ip_network.h"
#include "os/process.h"

namespace feedline {

/// The server that a URL names.
struct RemoteHost {
  std::string host;  ///< In lower case, with no brackets and no dot at its end.
  std::uint16_t port = 0;
  bool has_tls = false;

  static Result<RemoteHost> of(const std::string& url);

  /// Whether a list in the form of NO_PROXY names it.
  [[nodiscard]] bool is_listed_in(std::string_view no_proxy) const;

  /// Whether only a cloud's storage service can have a TLS certificate for this name, whatever address it
  /// resolves to.
  [[nodiscard]] bool is_cloud_storage() const;

  bool operator==(const RemoteHost&) const = default;
};

/// Thread-safe.
class EgressGuard {
 public:
  /// Reads the administrator's lists FEEDLINE_ALLOWED_HOSTS and FEEDLINE_PRIVATE_NETWORKS. The endpoints that
  /// the environment names are allowed too. FEEDLINE_CLUSTER_NETWORKS names a file of more private networks,
  /// one on each line, which may change at any time.
  static Result<EgressGuard> from(const Environment& environment);

  /// For a direct connection, once the host is resolved to `address`.
  [[nodiscard]] Result<> check(const RemoteHost& remote, const IpNetwork& address) const;

  /// For a request through a proxy, which resolves the host by itself.
  [[nodiscard]] Result<> check_proxied(const RemoteHost& remote) const;

 private:
  /// One entry of the allow list. It has either a network or a name.
  struct AllowRule {
    std::optional<IpNetwork> network;
    std::string name;
    bool with_subdomains = false;
    std::uint16_t port = 0;  // 0 stands for all.
  };

  static Result<AllowRule> parse_rule(std::string_view entry);
  [[nodiscard]] bool allows_name(const RemoteHost& remote) const;
  [[nodiscard]] Result<bool> is_private(const IpNetwork& address) const;

  std::vector<AllowRule> allowed_;
  std::vector<IpNetwork> private_;
  std::string cluster_file_;
};

}  // namespace feedline
