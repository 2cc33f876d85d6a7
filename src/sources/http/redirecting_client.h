#pragma once

#include "sources/address/caller.h"
#include "sources/rest/redirects.h"

namespace feedline {

/// An HTTP client for one web server, which follows redirects. The credential is sent only to that server's
/// own scheme, host and port. Thread-safe.
class RedirectingClient {
 public:
  /// `authorization` is the header's value, or empty.
  RedirectingClient(const std::string& url, std::string authorization, const Caller& caller);

  /// Returns the last response, whatever its status.
  Result<FinalResponse> send(HttpRequest request, const Cancel& cancel, const HttpClient::BodySink& sink = {},
                             const OnRedirect& on_redirect = {});

  [[nodiscard]] std::string principal() const { return principal_of(authorization_); }

 private:
  const std::string server_;
  const std::string authorization_;
  HttpClient http_;
};

}  // namespace feedline
