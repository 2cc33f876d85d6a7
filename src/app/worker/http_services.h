#pragma once

#include "app/worker/named_sources.h"
#include "app/worker/view_factory.h"
#include "base/mutex.h"
#include "control/daemon_home.h"
#include "frontends/monitor/monitor_handler.h"
#include "frontends/peer/peer_service.h"
#include "frontends/s3/s3_endpoint.h"

namespace feedline {

/// The services on the daemon's HTTP port: peer requests, the dashboard and the S3 endpoint. Thread-safe.
class HttpServices {
 public:
  using OnWrite = std::function<void(const std::string& origin, const std::string& key)>;

  HttpServices(const Settings& settings, const std::string& state_folder, Cache& cache, ViewFactory& views,
               NamedSources& sources)
      : settings_(settings), home_{.state = state_folder}, cache_(cache), views_(views), sources_(sources) {}

  /// `cluster` is null unless the daemon is a member of one. `on_write` hears of writes at the S3 endpoint.
  Result<> listen(const EndpointInfo& endpoint, Fd socket, cluster::Cluster* cluster, OnWrite on_write);

  /// Updates the S3 endpoint's buckets to match the current named sources.
  Result<> sync_sources();

 private:
  Result<> set_buckets() FL_REQUIRES(mutex_);

  const Settings& settings_;
  const DaemonHome home_;
  Cache& cache_;
  ViewFactory& views_;
  NamedSources& sources_;

  Mutex mutex_;  // Also orders the changes of the endpoint's buckets.
  std::optional<s3::S3Endpoint> endpoint_ FL_GUARDED_BY(mutex_);
  std::optional<monitor::MonitorHandler> monitor_ FL_GUARDED_BY(mutex_);
  std::optional<peer::PeerService> peers_ FL_GUARDED_BY(mutex_);
  std::optional<http::HttpServer> server_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
