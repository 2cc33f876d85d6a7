#include "sources/http/redirecting_client.h"

#include "net/url.h"
#include "sources/rest/rest.h"

namespace feedline {

RedirectingClient::RedirectingClient(const std::string& url, std::string authorization, const Caller& caller)
    : server_(server_of(url)),
      authorization_(std::move(authorization)),
      http_({.ca_file = caller.absolute(ca_file_in(caller.environment)), .environment = caller.environment}) {
}

Result<FinalResponse> RedirectingClient::send(HttpRequest request, const Cancel& cancel,
                                              const HttpClient::BodySink& sink,
                                              const OnRedirect& on_redirect) {
  request.headers.emplace_back("accept-encoding", "identity");
  const auto send_once = [&](HttpRequest sent) {
    if (!authorization_.empty() && server_of(sent.url) == server_) {
      sent.headers.emplace_back("authorization", authorization_);
    }
    return http_.send(sent, cancel, sink);
  };
  return follow_redirects(std::move(request), send_once, on_redirect);
}

}  // namespace feedline
