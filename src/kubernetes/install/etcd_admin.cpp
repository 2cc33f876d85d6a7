#include "kubernetes/install/etcd_admin.h"

#include "net/tcp.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kEtcdAdminTimeout = 3s;

void ignore_members(const std::vector<EtcdMember>& /*members*/) {}

}  // namespace

std::string EtcdAdmin::url_of(const std::string& host, std::uint16_t port) {
  return "https://" + HostAndPort{.host = host, .port = port}.text();
}

Result<std::vector<EtcdMember>> EtcdAdmin::members(const std::string& host, Read read) {
  return call(host, "list", {{"linearizable", read == Read::with_quorum}});
}

Result<std::vector<EtcdMember>> EtcdAdmin::add_learner(const std::string& host, const std::string& peer_url) {
  return call(host, "add", {{"peerURLs", Json::array({peer_url})}, {"isLearner", true}});
}

Result<> EtcdAdmin::promote(const std::string& host, const std::string& id) {
  return call(host, "promote", {{"ID", id}}).transform(ignore_members);
}

Result<> EtcdAdmin::remove(const std::string& host, const std::string& id) {
  return call(host, "remove", {{"ID", id}}).transform(ignore_members);
}

Result<std::vector<EtcdMember>> EtcdAdmin::call(const std::string& host, const char* verb,
                                                const Json& request) {
  const std::string body = request.dump();
  const HttpResponse response =
      FL_TRY(http_.send({.method = "POST",
                         .url = format_text("{}/v3/cluster/member/{}", url_of(host, kClientPort), verb),
                         .body = payload_of(body)},
                        cancel_after(kEtcdAdminTimeout)));
  const Json parsed = parse_json(response.body);
  if (!response.ok()) {
    return fail(ErrorKind::unavailable, "{} at {}: {}", verb, host, text_of(parsed, "message"));
  }
  std::vector<EtcdMember> members;
  for (const Json& member : field_of(parsed, "members")) {
    const Json& urls = field_of(member, "peerURLs");
    members.push_back({.id = text_of(member, "ID"),
                       .name = text_of(member, "name"),
                       .peer_url = urls.empty() ? "" : text_of(urls.front()),
                       .is_learner = field_of(member, "isLearner") == true});
  }
  return members;
}

}  // namespace feedline::kubernetes
