#include "kubernetes/driver/etcd_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "net/tcp.h"
#include "os/unix_socket.h"

namespace feedline::kubernetes {
namespace {

constexpr ResourceType kEndpointSlices{"/apis/discovery.k8s.io/v1", "endpointslices"};
constexpr Duration kConnectTimeout = 2s;
constexpr int kStopPollMilliseconds = 500;

}  // namespace

EtcdRelay::EtcdRelay(ApiClient& api, const std::string& name_space, const std::string& service, Fd listener)
    : api_(api),
      slices_{.type = kEndpointSlices,
              .labels = "kubernetes.io/service-name=" + service,
              .name_space = name_space},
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

Result<Fd> EtcdRelay::connect() {
  for (const Json& slice : FL_TRY(api_.list(slices_))) {
    for (const Json& endpoint : at(slice, "endpoints")) {
      if (at(endpoint, "conditions", "ready") == true && !at(slice, "ports").empty()) {
        const auto port = static_cast<std::uint16_t>(count_at(slice["ports"].front(), "port"));
        return connect_tcp({.host = text_of(endpoint["addresses"].front()), .port = port}, kConnectTimeout);
      }
    }
  }
  return fail(ErrorKind::unavailable, "its Pod is not ready");
}

}  // namespace feedline::kubernetes
