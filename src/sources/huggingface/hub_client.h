#pragma once

#include "base/mutex.h"
#include "sources/address/caller.h"
#include "sources/huggingface/shared_state.h"
#include "sources/rest/redirects.h"

namespace feedline::hub {

/// Sends one account's requests to the Hub. The token goes only to the Hub's own scheme, host and port.
/// Thread-safe.
class Client {
 public:
  Client(const Caller& caller, SharedState& shared);

  /// The identity of the whole Hub. A repository's origin lies beneath its origin.
  [[nodiscard]] Result<SourceIdentity> identify() const;

  /// `path` begins with a slash.
  [[nodiscard]] std::string url_of(std::string_view path) const {
    return endpoint_.value_or("").append(path);
  }

  /// Differs between clients that must not share what the Hub has told them.
  [[nodiscard]] const std::string& account() const { return account_; }
  [[nodiscard]] SharedState& shared() const { return shared_; }

  /// Follows redirects, and returns the last response, whatever its status. While a rate limit is used up,
  /// it fails as `throttled` with no request.
  Result<FinalResponse> send(HttpRequest request, const Cancel& cancel, const HttpClient::BodySink& sink = {},
                             const OnRedirect& on_redirect = {});

  /// Gets a page of a listing, with its folders. `token` is from the page before, or empty. A folder that
  /// doesn't exist has an empty page.
  using ErrorOf = std::function<Error(const FinalResponse& reply)>;
  Result<ListPage> get_page(const std::string& first_url, const std::string& token, WallTime modified,
                            const ErrorOf& error_of, const Cancel& cancel);

  [[nodiscard]] Error error_in(const FinalResponse& reply) const;

 private:
  Result<HttpResponse> send_to_hub(const HttpRequest& request, const Cancel& cancel,
                                   const HttpClient::BodySink& sink);
  Result<HttpResponse> send_with(const std::string& token, HttpRequest request, const Cancel& cancel,
                                 const HttpClient::BodySink& sink);

  /// Reads the saved token again, unless `refused` has been replaced already.
  std::string renew_token(const std::string& refused, const Cancel& cancel);

  SharedState& shared_;
  const Result<std::string> endpoint_;
  const std::string principal_;
  const std::string account_;
  const std::string rotated_file_;
  const std::string token_file_;  // Empty unless the token is the saved one.
  HttpClient http_;
  SingleFlight<> renewal_;
  Instant renewed_at_;  // Only the leader of `renewal_` uses it.

  Mutex mutex_;
  std::string token_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::hub
