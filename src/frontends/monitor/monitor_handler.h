// This folder serves the dashboard, the status and the Prometheus metrics over HTTP. The worker supplies the
// reports.
#pragma once

#include "frontends/http/http_server.h"

namespace feedline::monitor {

struct Reports {
  using Report = std::function<Result<std::string>(const Cancel& cancel)>;

  Report status;
  Report metrics;
  Report cached;
};

/// Serves the dashboard, its data and the metrics beneath /-/, which can't be a bucket's name. Every other
/// request goes to `fallback`. Thread-safe.
class MonitorHandler final : public http::Handler {
 public:
  MonitorHandler(std::string token, Reports reports, http::Handler& fallback)
      : token_(std::move(token)), reports_(std::move(reports)), fallback_(fallback) {}

  [[nodiscard]] http::Traffic traffic_of(const http::Request& request) const override;
  void serve(http::Exchange& exchange) override;
  void reject(http::Exchange& exchange, const Error& error) override { fallback_.reject(exchange, error); }

 private:
  Result<> respond(http::Exchange& exchange);

  const std::string token_;
  const Reports reports_;
  http::Handler& fallback_;
};

}  // namespace feedline::monitor
