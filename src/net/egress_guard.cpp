#include "net/egress_guard.h"

#include <algorithm>
#include <array>

#include "base/units.h"
#include "net/tcp.h"
#include "net/url.h"

namespace feedline {
namespace {

/// An administrator who sets one of these for the daemon makes that endpoint the tenants' default, so it is
/// allowed.
constexpr std::array kEndpointVariables{"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3",
                                        "AZURE_STORAGE_SERVICE_ENDPOINT", "STORAGE_EMULATOR_HOST",
                                        "HF_ENDPOINT"};

/// Every name beneath these is a storage service of Google or Microsoft, or a private endpoint of one.
constexpr std::array kStorageDomains = std::to_array<std::string_view>(
    {"storage.googleapis.com", "blob.core.windows.net", "dfs.core.windows.net", "blob.core.usgovcloudapi.net",
     "dfs.core.usgovcloudapi.net", "blob.core.chinacloudapi.cn", "dfs.core.chinacloudapi.cn",
     "blob.storage.azure.net", "dfs.storage.azure.net", "blob.fabric.microsoft.com",
     "dfs.fabric.microsoft.com"});

constexpr std::uint16_t kHttpsPort = 443;
constexpr std::string_view kHowToAllow = "An administrator can allow it with the chart's tenantNetwork.allow";

bool is_in_domain(std::string_view host, std::string_view domain) {
  return host == domain || (host.ends_with(domain) && host[host.size() - domain.size() - 1] == '.');
}

bool is_aws_region(std::string_view label) {
  return label.size() > 3 && std::isalpha(static_cast<unsigned char>(label[1])) != 0 && label[2] == '-' &&
         std::isdigit(static_cast<unsigned char>(label.back())) != 0;
}

/// [BUCKET.]s3[-KIND][.dualstack][.REGION][.vpce].amazonaws.com[.cn]. The domain as a whole won't do, since
/// customers' own machines and load balancers have names in it too.
bool is_amazon_s3(std::string_view host) {
  std::vector<std::string_view> labels = split(host, '.');
  const auto take_last = [&](std::string_view wanted) {
    const bool is_there = !labels.empty() && labels.back() == wanted;
    labels.resize(labels.size() - (is_there ? 1 : 0));
    return is_there;
  };
  take_last("cn");
  if (!take_last("com") || !take_last("amazonaws")) {
    return false;
  }
  take_last("vpce");
  if (!labels.empty() && is_aws_region(labels.back())) {
    labels.pop_back();
  }
  take_last("dualstack");
  return !labels.empty() && (labels.back() == "s3" || labels.back().starts_with("s3-") ||
                             labels.back().starts_with("s3express-"));
}

/// Google's regional endpoints, and those of Private Service Connect.
bool is_private_google_storage(std::string_view host) {
  return (host.starts_with("storage.") && is_in_domain(host, "rep.googleapis.com")) ||
         (host.starts_with("storage-") && is_in_domain(host, "p.googleapis.com"));
}

bool is_host_name(std::string_view text) {
  const std::string_view last_label = text.substr(text.rfind('.') + 1);
  return text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == std::string_view::npos &&
         last_label.find_first_not_of("0123456789") != std::string_view::npos;
}

/// Splits a list at commas and white space.
std::vector<std::string> entries_in(std::string_view list) {
  std::string text = lower_case(list);
  std::ranges::replace_if(text, [](unsigned char character) { return std::isspace(character) != 0; }, ',');
  std::vector<std::string_view> entries = split(text, ',');
  std::erase(entries, "");
  return {entries.begin(), entries.end()};
}

Result<std::vector<IpNetwork>> parse_networks(std::string_view list) {
  std::vector<IpNetwork> networks;
  for (const std::string& entry : entries_in(list)) {
    const std::optional<IpNetwork> network = IpNetwork::parse(entry);
    if (!network) {
      return fail(ErrorKind::usage, "{} is no network. Write it as in 10.0.0.0/8", printable(entry));
    }
    networks.push_back(network->unwrapped());
  }
  return networks;
}

}  // namespace

Result<RemoteHost> RemoteHost::of(const std::string& url) {
  const std::string server = server_of(url);
  if (server.empty()) {
    return fail(ErrorKind::failed, "the URL names no valid server");
  }
  const HostAndPort parsed = FL_TRY(parse_host_and_port(server.substr(server.rfind('/') + 1)));
  return RemoteHost{.host = std::string(trim(parsed.host, ".")),
                    .port = parsed.port,
                    .has_tls = server.starts_with("https:")};
}

bool RemoteHost::is_listed_in(std::string_view no_proxy) const {
  const std::optional<IpNetwork> address = IpNetwork::parse(host);
  return std::ranges::any_of(entries_in(no_proxy), [&](const std::string& entry) {
    const std::optional<IpNetwork> network = IpNetwork::parse(entry);
    return entry == "*" ||
           (address ? network && network->contains(*address) : is_in_domain(host, trim(entry, ".")));
  });
}

bool RemoteHost::is_cloud_storage() const {
  return has_tls && port == kHttpsPort &&
         (is_amazon_s3(host) || is_private_google_storage(host) ||
          std::ranges::any_of(kStorageDomains,
                              [&](std::string_view domain) { return is_in_domain(host, domain); }));
}

Result<EgressGuard> EgressGuard::from(const Environment& environment) {
  EgressGuard guard;
  for (const std::string& entry : entries_in(variable(environment, {"FEEDLINE_ALLOWED_HOSTS"}))) {
    guard.allowed_.push_back(FL_TRY(parse_rule(entry).transform_error(with_context("tenantNetwork.allow"))));
  }
  for (const char* name : kEndpointVariables) {
    if (Result<AllowRule> rule = parse_rule(lower_case(variable(environment, {name})))) {
      rule->with_subdomains = true;  // A bucket's name may be part of the host's.
      guard.allowed_.push_back(*std::move(rule));
    }
  }
  guard.private_ = FL_TRY(parse_networks(variable(environment, {"FEEDLINE_PRIVATE_NETWORKS"}))
                              .transform_error(with_context("tenantNetwork.private")));
  guard.cluster_file_ = variable(environment, {"FEEDLINE_CLUSTER_NETWORKS"});
  return guard;
}

Result<EgressGuard::AllowRule> EgressGuard::parse_rule(std::string_view entry) {
  AllowRule rule;
  std::string host(trim(entry, "/"));
  if (host.contains("://")) {
    const RemoteHost server = RemoteHost::of(host).value_or(RemoteHost());
    host = server.host;
    rule.port = server.port;
  } else if (const std::size_t colon = host.rfind(':');
             colon != std::string::npos && !IpNetwork::parse(host)) {
    rule.port = parse_number<std::uint16_t>(std::string_view(host).substr(colon + 1)).value_or(0);
    host.resize(rule.port == 0 ? host.size() : colon);
  }
  if (const std::optional<IpNetwork> network = IpNetwork::parse(trim(host, "[]"))) {
    rule.network = network->unwrapped();
    return rule;
  }
  rule.with_subdomains = host.starts_with("*.") || host.starts_with('.');
  rule.name = trim(std::string_view(host).substr(rule.with_subdomains ? 1 : 0), ".");
  if (!is_host_name(rule.name)) {
    return fail(ErrorKind::usage,
                "{} is no network and no host. Write it as in 10.1.0.0/16, minio.example:9000 or *.example",
                printable(entry));
  }
  return rule;
}

Result<> EgressGuard::check(const RemoteHost& remote, const IpNetwork& address) const {
  if (address.is_host_local()) {
    return fail(ErrorKind::failed, "that address is the node's own, which only an administrator may name");
  }
  const IpNetwork reached = address.unwrapped();
  const bool is_allowed = allows_name(remote) || std::ranges::any_of(allowed_, [&](const AllowRule& rule) {
                            return rule.network && rule.network->contains(reached) &&
                                   (rule.port == 0 || rule.port == remote.port);
                          });
  if (!is_allowed && FL_TRY(is_private(reached))) {
    return fail(ErrorKind::failed, "{} has a private address, or one of the cluster. {}",
                HostAndPort{remote.host, remote.port}.text(), kHowToAllow);
  }
  return {};
}

Result<> EgressGuard::check_proxied(const RemoteHost& remote) const {
  if (const std::optional<IpNetwork> address = IpNetwork::parse(remote.host)) {
    return check(remote, *address);
  }
  if (allows_name(remote)) {
    return {};
  }
  // The proxy may resolve the name to another address than this machine does. With TLS, the server at that
  // address still needs a certificate for the name.
  if (!remote.has_tls) {
    return fail(ErrorKind::failed, "{} is reached through the proxy, and so needs https. {}", remote.host,
                kHowToAllow);
  }
  const Result<std::vector<IpNetwork>> addresses = addresses_of(remote.host);
  if (!addresses) {
    return fail(addresses.error().kind, "{}. {}", addresses.error().message, kHowToAllow);
  }
  for (const IpNetwork& address : *addresses) {
    FL_TRY(check(remote, address));
  }
  return {};
}

bool EgressGuard::allows_name(const RemoteHost& remote) const {
  return remote.is_cloud_storage() || std::ranges::any_of(allowed_, [&](const AllowRule& rule) {
           return !rule.network && (rule.port == 0 || rule.port == remote.port) &&
                  (rule.with_subdomains ? is_in_domain(remote.host, rule.name) : remote.host == rule.name);
         });
}

Result<bool> EgressGuard::is_private(const IpNetwork& address) const {
  if (!address.is_global()) {
    return true;
  }
  std::vector<IpNetwork> networks = FL_TRY(local_networks());
  networks.append_range(private_);
  // The file is missing until the controller has first looked at the cluster.
  const Result<std::string> text = read_file(cluster_file_, kMiB);
  if (!failed_as(text, ErrorKind::not_found)) {
    networks.append_range(FL_TRY(text.and_then(parse_networks).transform_error(with_context(cluster_file_))));
  }
  return std::ranges::any_of(networks, [&](const IpNetwork& network) { return network.contains(address); });
}

}  // namespace feedline
