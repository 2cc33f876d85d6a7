#include "cluster/etcd_address/etcd_address.h"

#include <algorithm>

#include "base/text.h"
#include "net/tcp.h"

namespace feedline::cluster {
namespace {

constexpr std::size_t kMaxClusterNameBytes = 63;
constexpr std::string_view kClientPort = ":2379";

Result<std::string> parse_cluster_name(std::string_view text) {
  std::string name = lower_case(trim(text, " \t\r\n/"));
  if (name.size() > kMaxClusterNameBytes ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") != std::string::npos) {
    return fail(ErrorKind::usage,
                "{} can't be a cluster's name. Use up to {} letters, digits, dots, hyphens and underscores",
                printable(name), kMaxClusterNameBytes);
  }
  return name.empty() ? "default" : name;
}

}  // namespace

Result<EtcdAddress> parse_etcd_address(std::string_view text, const Environment& environment) {
  text = trim(text);
  if (text.contains('@')) {
    return fail(ErrorKind::usage,
                "a password here would show in the process list. Set ETCDCTL_USER=NAME:PASSWORD");
  }
  const std::size_t colon = text.find("://");
  const std::string scheme = lower_case(text.substr(0, colon));
  if (colon == std::string_view::npos || (scheme != "etcd" && scheme != "etcds")) {
    return fail(ErrorKind::usage, "{} is not etcd://HOST:PORT[,...][/NAME]", printable(text));
  }
  const std::string_view hosts = text.substr(colon + 3, text.find('/', colon + 3) - colon - 3);
  const std::string login = variable(environment, {"ETCDCTL_USER"});
  const std::string password = variable(environment, {"ETCDCTL_PASSWORD"});
  const std::size_t user_end = password.empty() ? std::min(login.find(':'), login.size()) : login.size();
  EtcdAddress address{.name = FL_TRY(parse_cluster_name(text.substr(colon + 3 + hosts.size()))),
                      .user = login.substr(0, user_end),
                      .password = user_end < login.size() ? login.substr(user_end + 1) : password,
                      .ca_file = variable(environment, {"ETCDCTL_CACERT"}),
                      .certificate_file = variable(environment, {"ETCDCTL_CERT"}),
                      .key_file = variable(environment, {"ETCDCTL_KEY"})};
  const bool has_tls = scheme == "etcds" || !address.ca_file.empty() || !address.certificate_file.empty();
  for (std::string_view host : split(hosts, ',')) {
    host = trim(host);
    if (!host.empty()) {
      const std::string whole =
          std::string(host).append(host.contains(':') && !host.ends_with(']') ? "" : kClientPort);
      address.urls.push_back(
          format_text("{}://{}", has_tls ? "https" : "http", FL_TRY(parse_host_and_port(whole)).text()));
    }
  }
  if (address.urls.empty()) {
    return fail(ErrorKind::usage, "{} names no host. Write it as in etcd://10.0.0.5:2379", printable(text));
  }
  if (address.certificate_file.empty() != address.key_file.empty()) {
    return fail(ErrorKind::usage, "ETCDCTL_CERT and ETCDCTL_KEY go together. Set both, or neither");
  }
  return address;
}

}  // namespace feedline::cluster
