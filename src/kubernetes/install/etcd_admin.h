#pragma once

#include "base/lenient_json.h"
#include "net/http_client.h"

namespace feedline::kubernetes {

struct EtcdMember {
  std::string id;
  std::string name;  ///< Empty until it has started.
  std::string peer_url;
  bool is_learner = false;
};

/// Reads and changes the membership of etcd, through the member at `host`. Thread-safe.
class EtcdAdmin {
 public:
  static constexpr std::uint16_t kClientPort = 2379;
  static constexpr std::uint16_t kPeerPort = 2380;

  enum class Read : std::uint8_t { local, with_quorum };

  explicit EtcdAdmin(HttpClient::Options tls) : http_(std::move(tls)) {}

  static std::string url_of(const std::string& host, std::uint16_t port);

  Result<std::vector<EtcdMember>> members(const std::string& host, Read read);

  /// Returns all members, with the new one.
  Result<std::vector<EtcdMember>> add_learner(const std::string& host, const std::string& peer_url);
  Result<> promote(const std::string& host, const std::string& id);
  Result<> remove(const std::string& host, const std::string& id);

 private:
  Result<std::vector<EtcdMember>> call(const std::string& host, const char* verb, const Json& request);

  HttpClient http_;
};

}  // namespace feedline::kubernetes
