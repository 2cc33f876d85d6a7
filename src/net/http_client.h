// This folder holds networking: a blocking HTTP client on libcurl (here), TCP sockets, URLs and IP ranges. It
// also has the egress guard, which limits the hosts that a tenant's requests may reach.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/cancel.h"
#include "base/mutex.h"
#include "base/payload.h"
#include "base/result.h"
#include "net/http_headers.h"
#include "os/process.h"

namespace feedline {

struct HttpRequest {
  std::string method = "GET";
  std::string url;  ///< Already escaped. It is sent as it is, dot segments included.
  HttpHeaders headers;
  Payload body;
  /// By default libcurl silently resends a request if a reused connection dies before the response. Set this
  /// for a request that is not idempotent.
  bool send_once = false;

  [[nodiscard]] bool has_body() const { return method == "PUT" || method == "POST" || body.size > 0; }
};

struct HttpResponse {
  int status = 0;
  HttpHeaders headers;
  std::string body;

  [[nodiscard]] bool ok() const { return status >= 200 && status < 300; }

  /// Empty if there is no such header.
  [[nodiscard]] std::string_view header(std::string_view name) const { return value_of(headers, name); }
};

/// The response at which a client has stopped following redirects.
struct FinalResponse {
  HttpResponse response;
  std::string url;
};

/// The path of this machine's CA bundle. The libraries' built-in default is only right on the machine where
/// they were built.
std::string host_ca_file();

/// Blocking HTTP/1.1 over connections that stay open. It follows no redirect and decodes no content
/// encoding. Thread-safe: each call in progress has a connection of its own.
class HttpClient {
 public:
  struct Options {
    std::string ca_file;           ///< Empty for the host's certificates.
    Environment environment;       ///< Names the proxies, and the tenant.
    std::string certificate_file;  ///< With its key, for a server that asks for one.
    std::string key_file;
    std::string extra_ca_file;  ///< If not empty, it is trusted beside `ca_file`.
  };

  /// Receives the body of a successful response, piece by piece. An error ends the transfer.
  using BodySink = std::function<Result<>(const HttpResponse& response, std::string_view piece)>;

  explicit HttpClient(Options options);
  HttpClient(HttpClient&&) = delete;
  ~HttpClient();

  /// Returns the response whatever its status. A body that goes to no sink is buffered in the response, up to
  /// 16 MiB.
  Result<HttpResponse> send(const HttpRequest& request, const Cancel& cancel, const BodySink& sink = {});

 private:
  class SharedConfig;
  class Connection;

  std::unique_ptr<Connection> take_connection();

  std::unique_ptr<SharedConfig> shared_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ FL_GUARDED_BY(mutex_);  // The longest idle is first.
};

}  // namespace feedline
