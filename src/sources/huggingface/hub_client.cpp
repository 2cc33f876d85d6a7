#include "sources/huggingface/hub_client.h"

#include "base/units.h"
#include "net/tenant.h"
#include "net/url.h"
#include "sources/address/hub_token.h"
#include "sources/address/rotated_variables.h"
#include "sources/rest/rest.h"

namespace feedline::hub {
namespace {

/// Reading the saved token costs a process.
constexpr Duration kMinRenewalInterval = 1s;

Result<std::string> endpoint_in(const Environment& environment) {
  const std::string named = variable(environment, {"HF_ENDPOINT"});
  return clean_endpoint(named.empty() ? "https://huggingface.co" : named, "HF_ENDPOINT");
}

std::string authorization_for(const std::string& token) {
  return token.empty() ? "" : "Bearer " + token;
}

/// The Hub counts the requests for files apart from those to its API.
std::string_view rate_limit_of(std::string_view url) {
  return url.contains("/resolve/") || url.contains("/resolve-cache/") ? "resolvers" : "api";
}

}  // namespace

Client::Client(const Caller& caller, SharedState& shared)
    : shared_(shared),
      endpoint_(endpoint_in(caller.environment)),
      principal_(principal_of(authorization_for(variable(caller.environment, {"HF_TOKEN"})))),
      account_(format_text("{} {} {} ", endpoint_.value_or(""), principal_, tenant_in(caller.environment))),
      rotated_file_(variable(caller.environment, {kRotatedFileVariable})),
      token_file_(caller.absolute(variable(caller.environment, {kHubTokenFileVariable}))),
      http_({.ca_file = caller.absolute(ca_file_in(caller.environment)), .environment = caller.environment}),
      token_(variable(caller.environment, {"HF_TOKEN"})) {}

Result<SourceIdentity> Client::identify() const {
  return SourceIdentity{.origin = "hf+" + FL_TRY(endpoint_), .principal = principal_};
}

Result<FinalResponse> Client::send(HttpRequest request, const Cancel& cancel,
                                   const HttpClient::BodySink& sink, const OnRedirect& on_redirect) {
  request.headers.emplace_back("accept-encoding", "identity");
  const auto send_once = [&](const HttpRequest& sent) {
    return server_of(sent.url) == server_of(url_of("")) ? send_to_hub(sent, cancel, sink)
                                                        : http_.send(sent, cancel, sink);
  };
  return follow_redirects(std::move(request), send_once, on_redirect);
}

Result<ListPage> Client::get_page(const std::string& first_url, const std::string& token, WallTime modified,
                                  const ErrorOf& error_of, const Cancel& cancel) {
  const std::string url = token.empty() ? first_url : FL_TRY(resolve_url(first_url, token));
  if (first_url.starts_with("https:") && !url.starts_with("https:")) {
    return fail(ErrorKind::failed, "the server links to a listing's next page without TLS");
  }
  const FinalResponse reply = FL_TRY(send({.url = url}, cancel));
  if (reply.response.ok()) {
    return parse_tree(reply.response, modified);
  }
  const Error error = error_of(reply);
  return error.kind == ErrorKind::not_found && token.empty() ? Result<ListPage>() : std::unexpected(error);
}

Error Client::error_in(const FinalResponse& reply) const {
  return parse_error(reply.response, principal_ != principal_of(""));
}

Result<HttpResponse> Client::send_to_hub(const HttpRequest& request, const Cancel& cancel,
                                         const HttpClient::BodySink& sink) {
  MutexLock lock(mutex_);
  const std::string token = token_;
  lock.unlock();
  HttpResponse response = FL_TRY(send_with(token, request, cancel, sink));
  if (response.status != 401 || token.empty()) {
    return response;
  }
  if (const std::string renewed = renew_token(token, cancel); renewed != token) {
    response = FL_TRY(send_with(renewed, request, cancel, sink));
  }
  if (response.status != 401) {
    return response;
  }
  // The Hub refuses an expired token even where it needs none.
  HttpResponse anonymous = FL_TRY(send_with("", request, cancel, sink));
  return anonymous.status == 401 || anonymous.status == 403 ? response : anonymous;
}

Result<HttpResponse> Client::send_with(const std::string& token, HttpRequest request, const Cancel& cancel,
                                       const HttpClient::BodySink& sink) {
  const std::string limit = account_ + std::string(rate_limit_of(request.url));
  const Instant now = SteadyClock::now();
  if (const Instant reset = shared_.rate_limit_resets.find(limit).value_or(now); reset > now) {
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(reset - now);
    return std::unexpected(Error{
        .kind = ErrorKind::throttled,
        .message = format_text("the Hub answers 429, and takes requests again in {}", format_duration(wait)),
        .retry_after_ms = static_cast<std::uint32_t>(wait.count())});
  }
  if (!token.empty()) {
    request.headers.emplace_back("authorization", authorization_for(token));
  }
  HttpResponse response = FL_TRY(http_.send(request, cancel, sink));
  if (response.status == 429) {
    shared_.rate_limit_resets.put(limit, SteadyClock::now() + retry_after(response));
  }
  return response;
}

std::string Client::renew_token(const std::string& refused, const Cancel& cancel) {
  const auto renewing = renewal_.lead("", cancel);
  const std::string rotated =
      variable(with_rotated_variables({{kRotatedFileVariable, rotated_file_}}), {"HF_TOKEN"});
  MutexLock lock(mutex_);
  if (!rotated.empty()) {
    token_ = rotated;
  } else if (renewing && token_ == refused && !token_file_.empty() &&
             SteadyClock::now() - renewed_at_ > kMinRenewalInterval) {
    lock.unlock();
    // The file may lie in one of this process's own mounts, and a process that waits for itself can't be
    // killed.
    const std::string saved = run_program({.arguments = {"cat", "--", token_file_}}, cancel).value_or("");
    renewed_at_ = SteadyClock::now();
    lock.lock();
    token_ = trim(saved).empty() ? refused : std::string(trim(saved));
  }
  return token_;
}

}  // namespace feedline::hub
