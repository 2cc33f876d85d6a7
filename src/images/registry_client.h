#pragma once

#include "images/registry_login.h"
#include "net/http_client.h"
#include "sources/source.h"

namespace feedline::image {

/// One repository of a registry that speaks OCI's distribution protocol. The login goes only to the registry,
/// and to the token service that the registry itself names. Not thread-safe.
class RegistryClient {
 public:
  /// A registry on the loopback may do without TLS in any case.
  RegistryClient(ImageReference image, Caller caller, bool plain_http);

  /// `name` is a tag or a digest. The bytes of a digest are checked.
  Result<std::string> get_manifest(const std::string& name, const Cancel& cancel);

  /// Gives `sink` the bytes, and then checks their size and their digest. It goes on where a connection
  /// broke.
  Result<> get_blob(const std::string& digest, std::uint64_t size, const ByteSink& sink,
                    const Cancel& cancel);

 private:
  struct FinalResponse {
    HttpResponse response;
    std::string server;  ///< The scheme, host and port at which the redirects ended.
  };

  /// It tries again after a passing fault, and `sink` gets each byte once.
  Result<> download(const std::string& path, const ByteSink& sink, const Cancel& cancel);
  Result<> get(const std::string& path, std::uint64_t offset, const HttpClient::BodySink& sink,
               const Cancel& cancel);
  Result<FinalResponse> follow_redirects(HttpRequest request, const HttpClient::BodySink& sink,
                                         const Cancel& cancel);
  Result<> authenticate(std::string_view challenge, const Cancel& cancel);
  Result<std::string> fetch_token(const std::map<std::string, std::string>& challenge, const Cancel& cancel);
  [[nodiscard]] std::unexpected<Error> error_for(const HttpResponse& response) const;

  const ImageReference image_;
  const Caller caller_;
  HttpClient client_;
  std::string server_;
  const bool plain_http_;
  bool may_fall_back_to_http_;
  std::optional<RegistryLogin> login_;
  std::string authorization_;
};

/// The scheme of a WWW-Authenticate header under the empty name, and its parameters.
std::map<std::string, std::string> parse_challenge(std::string_view header);

}  // namespace feedline::image
