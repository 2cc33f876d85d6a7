#include "frontends/monitor/monitor_handler.h"

#include "crypto/digest.h"
#include "frontends/monitor/dashboard_page.h"

namespace feedline::monitor {
namespace {

constexpr std::string_view kPrefix = "/-/";

Result<> send(http::Exchange& exchange, int status, std::string_view type, std::string_view body,
              std::string_view more = "") {
  return exchange.respond(status,
                          format_text("Content-Type: {}; charset=utf-8\r\nCache-Control: no-store\r\n"
                                      "X-Content-Type-Options: nosniff\r\nReferrer-Policy: no-referrer\r\n{}",
                                      type, more),
                          body);
}

/// A browser can't add a header when it opens a link, so the token may also be in the query.
std::string token_in(const http::Request& request, std::string_view query) {
  constexpr std::string_view kScheme = "bearer ";
  constexpr std::string_view kParameter = "token=";
  if (const std::string_view header = request.header("authorization");
      lower_case(header).starts_with(kScheme)) {
    return std::string(trim(header.substr(kScheme.size())));
  }
  for (const std::string_view parameter : split(query, '&')) {
    if (parameter.starts_with(kParameter)) {
      return percent_decode(parameter.substr(kParameter.size()));
    }
  }
  return "";
}

}  // namespace

http::Traffic MonitorHandler::traffic_of(const http::Request& request) const {
  return request.target.starts_with(kPrefix) ? http::Traffic::monitor : fallback_.traffic_of(request);
}

void MonitorHandler::serve(http::Exchange& exchange) {
  if (!exchange.request().target.starts_with(kPrefix)) {
    fallback_.serve(exchange);
  } else if (!respond(exchange)) {
    exchange.abort_response();
  }
}

Result<> MonitorHandler::respond(http::Exchange& exchange) {
  const http::Request& request = exchange.request();
  const std::string_view target = std::string_view(request.target).substr(kPrefix.size());
  const std::size_t mark = std::min(target.find('?'), target.size());
  if (token_.empty() || !constant_time_equals(token_in(request, trim(target.substr(mark), "?")), token_)) {
    return send(exchange, 401, "text/plain",
                "This needs the monitor token. `feedline dashboard` prints a link with it\n",
                "WWW-Authenticate: Bearer\r\n");
  }
  exchange.connection().mark_authenticated();
  if (request.method != "GET" && request.method != "HEAD") {
    return send(exchange, 405, "text/plain", "This can only be read\n", "Allow: GET, HEAD\r\n");
  }
  const auto report = [&](const Reports::Report& make, std::string_view type) {
    const Result<std::string> body = make(exchange.cancel());
    return body ? send(exchange, 200, type, *body) : send(exchange, 503, "text/plain", body.error().message);
  };
  const std::string name = lower_case(trim(target.substr(0, mark), "/"));
  if (name == "dashboard") {
    return send(exchange, 200, "text/html", dashboard_page(),
                format_text("Content-Security-Policy: {}\r\n", dashboard_security_policy()));
  }
  if (name == "metrics") {
    return report(reports_.metrics, "text/plain; version=0.0.4");
  }
  if (name == "status" || name == "cached") {
    return report(name == "status" ? reports_.status : reports_.cached, "application/json");
  }
  return send(exchange, 404, "text/plain", "There are /-/dashboard, /-/metrics, /-/status and /-/cached\n");
}

}  // namespace feedline::monitor
