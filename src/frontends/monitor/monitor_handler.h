#pragma once

#include "frontends/http/http_server.h"

namespace feedline::monitor {

struct Reports {
  using Report = std::function<Result<std::string>(const Cancel& cancel)>;

  Report status;
  Report metrics;
  Report cached;
};

/// Answers beneath /-/, which is no bucket's name: the dashboard, what that reads, and the metrics. It leaves
/// every other request to `rest`. Thread-safe.
class MonitorHandler final : public http::Handler {
 public:
  MonitorHandler(std::string token, Reports reports, http::Handler& fallback)
      : token_(std::move(token)), reports_(std::move(reports)), fallback_(fallback) {}

  void serve(http::Exchange& exchange) override;
  void reject(http::Exchange& exchange, const Error& error) override { fallback_.reject(exchange, error); }

 private:
  Result<> respond(http::Exchange& exchange);

  const std::string token_;
  const Reports reports_;
  http::Handler& fallback_;
};

}  // namespace feedline::monitor
