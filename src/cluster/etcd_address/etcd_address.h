#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "os/process.h"

namespace feedline::cluster {

/// Where a cluster's etcd is, and how to get in. It holds a secret.
struct EtcdAddress {
  std::vector<std::string> urls;
  std::string name;  ///< Of the cluster.
  std::string user;
  std::string password;
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
};

/// Reads etcd://HOST:PORT[,...][/NAME], and the variables of etcdctl. With etcds://, or with a certificate in
/// those, the connections use TLS.
Result<EtcdAddress> parse_etcd_address(std::string_view text, const Environment& environment);

}  // namespace feedline::cluster
