#include "kubernetes/controller/network_controller.h"

#include <set>

#include "net/ip_network.h"

namespace feedline::kubernetes {
namespace {

constexpr ResourceType kServiceRanges{"/apis/networking.k8s.io/v1", "servicecidrs"};

constexpr const char* kNetworksMap = "feedline-networks";

/// Nodes report their status too often to be watched.
constexpr Duration kNetworksInterval = 1min;

/// With IPv6, a cloud gives Pods addresses from the range of the nodes' whole network, and tells Kubernetes
/// nothing of it. That range is a /56 on AWS.
constexpr std::string_view kIpv6NodePrefix = "/56";

void append_texts(std::vector<std::string>& texts, const Json& list) {
  for (const Json& entry : list) {
    texts.push_back(text_of(entry));
  }
}

/// The result also contains host names, which the caller skips.
Result<std::vector<std::string>> node_networks(ApiClient& api) {
  std::vector<std::string> networks;
  for (const Json& node : FL_TRY(api.list({kNodes}))) {
    append_texts(networks, at(node, "spec", "podCIDRs"));
    for (const Json& entry : at(node, "status", "addresses")) {
      std::string address = text_of(entry, "address");
      networks.push_back(address.append(address.contains(':') ? kIpv6NodePrefix : ""));
    }
  }
  return networks;
}

/// Before Kubernetes 1.33 the API doesn't tell the ranges, so each Service's own address has to do.
Result<std::vector<std::string>> service_networks(ApiClient& api) {
  const Result<std::vector<Json>> ranges = api.list({kServiceRanges});
  const bool has_ranges = !failed_as(ranges, ErrorKind::not_found);
  std::vector<std::string> networks;
  for (const Json& object : FL_TRY(has_ranges ? ranges : api.list({kServices}))) {
    append_texts(networks, at(object, "spec", has_ranges ? "cidrs" : "clusterIPs"));
  }
  return networks;
}

}  // namespace

NetworkController::NetworkController(ApiClient& api, std::string name_space)
    : api_(api), name_space_(std::move(name_space)), loop_([this](const Cancel&) { return reconcile(); }) {}

Result<Duration> NetworkController::reconcile() {
  std::vector<std::string> found = FL_TRY(node_networks(api_));
  found.append_range(FL_TRY(service_networks(api_)));
  std::set<std::string> global;
  for (const std::string& text : found) {
    if (const std::optional<IpNetwork> network = IpNetwork::parse(text); network && network->is_global()) {
      global.insert(network->text());
    }
  }
  std::string lines;
  for (const std::string& network : global) {
    lines += network + '\n';
  }
  const Json map = FL_TRY(api_.get(kConfigMaps, name_space_, kNetworksMap));
  if (at(map, "data", "networks") != lines) {
    FL_TRY(api_.patch(kConfigMaps, map, {{"data", {{"networks", lines}}}}));
  }
  return kNetworksInterval;
}

}  // namespace feedline::kubernetes
