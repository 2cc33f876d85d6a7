#pragma once

#include "images/registry_login.h"
#include "net/http_client.h"
#include "sources/source.h"

namespace feedline::image {

/// A client of the OCI distribution protocol, for one image's repository. Credentials are sent only to the
/// registry, and to the token service that the registry itself names. Not thread-safe.
class RegistryClient {
 public:
  /// A registry on the loopback may be reached without TLS even if `plain_http` is false.
  RegistryClient(ImageReference image, Caller caller, bool plain_http);

  /// `name` is a tag or a digest. A manifest that is requested by digest is checked against that digest.
  Result<std::string> get_manifest(const std::string& name, const Cancel& cancel);

  /// Streams the blob to `sink`, and then checks its size and digest. A broken download resumes where it
  /// stopped.
  Result<> get_blob(const std::string& digest, std::uint64_t size, const ByteSink& sink,
                    const Cancel& cancel);

 private:
  /// Retries transient errors. `sink` gets each byte once.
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

/// Parses a WWW-Authenticate header into its parameters. The scheme is stored under the empty name.
std::map<std::string, std::string> parse_challenge(std::string_view header);

}  // namespace feedline::image
