#pragma once

#include <list>

#include "base/mutex.h"
#include "cache/cluster/cluster.h"
#include "frontends/http/server.h"
#include "frontends/peer/answer.h"

namespace feedline::peer {

/// Answers the other members of a cluster, and leaves every other request to `rest`. Thread-safe.
class Service final : public http::Service {
 public:
  Service(cluster::Cluster& cluster, http::Service& rest);

  void serve(http::Exchange& exchange) override;
  void refuse(http::Exchange& exchange, const Error& error) override { rest_.refuse(exchange, error); }

 private:
  Result<> serve_member(http::Exchange& exchange);
  Result<> answer(http::Exchange& exchange, std::string_view sealed, const cluster::Message& question);

  cluster::Cluster& cluster_;
  http::Service& rest_;

  Mutex mutex_;
  std::list<Answer*> answers_;  // Guarded by mutex_.

  Ticker heart_;
};

}  // namespace feedline::peer
