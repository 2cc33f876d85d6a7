// This folder is the server's side of the protocol between the members of a cluster. It authenticates and
// decrypts a peer's HTTP request, passes it to Cluster, and frames the response, with heartbeats.
#pragma once

#include <list>

#include "base/mutex.h"
#include "cluster/cluster.h"
#include "frontends/http/http_server.h"
#include "frontends/peer/framed_response.h"

namespace feedline::peer {

/// Serves the requests of peers, and passes every other request to `fallback`. Thread-safe.
class PeerService final : public http::Handler {
 public:
  PeerService(cluster::Cluster& cluster, http::Handler& fallback);

  [[nodiscard]] http::Traffic traffic_of(const http::Request& request) const override;
  void serve(http::Exchange& exchange) override;
  void reject(http::Exchange& exchange, const Error& error) override { fallback_.reject(exchange, error); }

 private:
  Result<> serve_peer(http::Exchange& exchange);
  Result<> respond(http::Exchange& exchange, std::string_view encrypted, const cluster::PeerMessage& message);

  cluster::Cluster& cluster_;
  http::Handler& fallback_;

  Mutex mutex_;
  std::list<FramedResponse*> responses_ FL_GUARDED_BY(mutex_);

  PeriodicTask heartbeat_ticker_;
};

}  // namespace feedline::peer
