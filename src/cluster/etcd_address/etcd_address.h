// This folder parses the address of a cluster's etcd. It is separate from etcd/ because the command line
// checks the address, and must not link the HTTP client.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "os/process.h"

namespace feedline::cluster {

/// Where a cluster's etcd is, and the credentials for it. It holds a secret.
struct EtcdAddress {
  std::vector<std::string> urls;
  std::string name;  ///< The cluster's name.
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
