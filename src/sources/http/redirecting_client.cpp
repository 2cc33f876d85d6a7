#include "sources/http/redirecting_client.h"

#include "net/url.h"
#include "sources/rest/rest.h"

namespace feedline {
namespace {

constexpr int kMaxRedirects = 10;
constexpr std::array kRedirects{301, 302, 303, 307, 308};

}  // namespace

RedirectingClient::RedirectingClient(const std::string& url, std::string authorization, const Caller& caller)
    : server_(server_of(url)),
      authorization_(std::move(authorization)),
      http_({.ca_file = caller.absolute(ca_file_in(caller.environment)), .environment = caller.environment}) {
}

Result<FinalResponse> RedirectingClient::send(HttpRequest request, const Cancel& cancel,
                                              const HttpClient::BodySink& sink,
                                              const OnRedirect& on_redirect) {
  request.headers.emplace_back("accept-encoding", "identity");
  for (int followed = 0; followed <= kMaxRedirects; ++followed) {
    HttpRequest sent = request;
    if (has_credential() && server_of(sent.url) == server_) {
      sent.headers.emplace_back("authorization", authorization_);
    }
    HttpResponse response = FL_TRY(http_.send(sent, cancel, sink));
    if (!std::ranges::contains(kRedirects, response.status) ||
        (on_redirect && !FL_TRY(on_redirect(response)))) {
      return FinalResponse{.response = std::move(response), .url = std::move(request.url)};
    }
    std::string next = FL_TRY(resolve_url(request.url, std::string(response.header("location"))));
    if (request.url.starts_with("https:") && !next.starts_with("https:")) {
      return fail(ErrorKind::failed, "the server redirects from HTTPS to a URL without it");
    }
    request.url = std::move(next);
  }
  return fail(ErrorKind::failed, "the server redirects more than {} times", kMaxRedirects);
}

}  // namespace feedline
