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

  HttpServices(const Settings& settings, const std::string& state_folder, ViewFactory& views,
               NamedSources& sources)
      : settings_(settings), home_{.state = state_folder}, views_(views), sources_(sources) {}

  Result<> listen(const EndpointInfo& endpoint, Fd socket, OnWrite on_write);

  /// Updates the S3 endpoint's buckets to match the current named sources.
  Result<> sync_sources();

 private:
  Result<> set_buckets();  ///< Needs mutex_.

  const Settings& settings_;
  const DaemonHome home_;
  ViewFactory& views_;
  NamedSources& sources_;

  Mutex mutex_;  // Orders the changes of the endpoint, and guards all of the below.
  std::optional<s3::S3Endpoint> endpoint_;
  std::optional<monitor::MonitorHandler> monitor_;
  std::optional<peer::PeerService> peers_;
  std::optional<http::HttpServer> server_;
};

}  // namespace feedline
