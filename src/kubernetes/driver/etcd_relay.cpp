#include "kubernetes/driver/etcd_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <random>

#include "base/log.h"
#include "base/random.h"
#include "base/units.h"
#include "net/tcp.h"
#include "os/unix_socket.h"

namespace feedline::kubernetes {
namespace {

constexpr ResourceType kEndpointSlices{"/apis/discovery.k8s.io/v1", "endpointslices"};

/// The daemon waits 2 s for a response, and there may be a dead member to pass over.
constexpr Duration kConnectTimeout = 700ms;

constexpr int kStopPollMilliseconds = 500;

}  // namespace

EtcdRelay::EtcdRelay(ApiClient& api, const std::string& name_space, const std::string& service, Fd listener)
    : slices_(api,
              {.type = kEndpointSlices,
               .labels = "kubernetes.io/service-name=" + service,
               .name_space = name_space},
              [] {}),
      acceptor_(std::move(listener), [this](Fd client) {
        connections_.spawn([this, client = std::move(client)] { forward(client); });
      }) {}

void EtcdRelay::forward(const Fd& client) {
  const Result<Fd> server = connect();
  if (!server) {
    log::warning("cannot reach etcd: {}", server.error().message);
    return;
  }
  ::fcntl(client.get(), F_SETFL, 0);
  std::array<pollfd, 2> ends{
      {{.fd = client.get(), .events = POLLIN}, {.fd = server->get(), .events = POLLIN}}};
  std::array<char, 16 * kKiB> buffer{};
  while (!stopping_) {
    if (::poll(ends.data(), ends.size(), kStopPollMilliseconds) <= 0) {
      continue;
    }
    const bool is_outward = ends[0].revents != 0;
    const ssize_t size = ::read(is_outward ? client.get() : server->get(), buffer.data(), buffer.size());
    if (size <= 0 ||
        !send_all(is_outward ? *server : client, {buffer.data(), static_cast<std::size_t>(size)})) {
      return;
    }
  }
}

/// A terminating member serves until it has left, and it may be the only one.
Result<Fd> EtcdRelay::connect() {
  std::vector<std::pair<bool, HostAndPort>> members;
  for (const auto& slice : FL_TRY(slices_.objects([&] { return stopping_.load(); }))) {
    for (const Json& endpoint : at(*slice, "endpoints")) {
      if (at(endpoint, "conditions", "serving") == true && !at(*slice, "ports").empty()) {
        const auto port = static_cast<std::uint16_t>(count_at(at(*slice, "ports").front(), "port"));
        members.emplace_back(at(endpoint, "conditions", "terminating") == true,
                             HostAndPort{.host = text_of(endpoint["addresses"].front()), .port = port});
      }
    }
  }
  std::ranges::shuffle(members, std::mt19937_64(random_id()));
  std::ranges::stable_partition(members, [](const auto& member) { return !member.first; });
  Result<Fd> connection = fail(ErrorKind::unavailable, "none of its Pods is ready");
  for (auto member = members.begin(); member != members.end() && !connection; ++member) {
    connection = connect_tcp(member->second, kConnectTimeout);
  }
  return connection;
}

}  // namespace feedline::kubernetes
