#include "images/registry_client.h"

#include <filesystem>

#include "base/lenient_json.h"
#include "base/units.h"
#include "net/url.h"
#include "sources/rest/rest.h"
#include "sources/retry/backoff.h"

namespace feedline::image {
namespace {

/// The specification asks registries to take manifests of this size.
constexpr std::uint64_t kMaxManifestBytes = 4 * kMiB;
constexpr unsigned kMaxRedirects = 10;
constexpr Duration kStallTimeout = 30s;

/// The backoff doubles, and adds up to 6 s over attempts in which nothing arrives. Progress resets it.
constexpr Duration kFirstBackoff = 200ms;
constexpr Duration kMaxBackoff = 3200ms;

/// A registry whose quota is used up asks for hours, which the user would rather hear at once.
constexpr Duration kMaxRetryAfter = 1min;

constexpr std::string_view kManifestTypes =
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json, */*";

/// Looks where Docker and Podman install a registry's CA certificate. Empty if there is none.
std::string ca_file_for(const std::string& registry) {
  for (const char* folder : {"/etc/docker/certs.d", "/etc/containers/certs.d"}) {
    std::string path = format_text("{}/{}/ca.crt", folder, registry);
    if (std::error_code ignored; std::filesystem::exists(path, ignored)) {
      return path;
    }
  }
  return "";
}

bool is_local_registry(const std::string& registry) {
  const std::string host =
      registry.substr(0, registry.starts_with('[') ? registry.find(']') + 1 : registry.find(':'));
  return host == "localhost" || host == "[::1]" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

/// A proxy would read a login that is meant for this machine, and pass it on to its own loopback.
Environment without_proxy_for_loopback(Environment environment) {
  const std::string direct = variable(environment, {"no_proxy", "NO_PROXY"});
  environment["no_proxy"] = direct == "*" ? direct : "localhost,127.0.0.0/8,::1," + direct;
  return environment;
}

std::string basic_authorization(const RegistryLogin& login) {
  return "Basic " + to_base64(login.user + ':' + login.password);
}

}  // namespace

std::map<std::string, std::string> parse_challenge(std::string_view header) {
  header = trim(header);
  std::map<std::string, std::string> parts{{"", lower_case(header.substr(0, header.find(' ')))}};
  header.remove_prefix(parts[""].size());
  for (std::size_t equals = 0; (equals = header.find('=')) != std::string_view::npos;) {
    const std::string name = lower_case(trim(header.substr(0, equals), " ,"));
    header.remove_prefix(equals + 1);
    const bool is_quoted = header.starts_with('"');
    std::string value;
    std::size_t at = is_quoted ? 1 : 0;
    for (; at < header.size() && header[at] != (is_quoted ? '"' : ','); ++at) {
      at += header[at] == '\\' && at + 1 < header.size() ? 1 : 0;
      value += header[at];
    }
    header.remove_prefix(std::min(at + 1, header.size()));
    parts.emplace(name, value);
  }
  return parts;
}

RegistryClient::RegistryClient(ImageReference image, Caller caller, bool plain_http)
    : image_(std::move(image)),
      caller_(std::move(caller)),
      client_({.ca_file = caller_.absolute(ca_file_in(caller_.environment)),
               .environment = without_proxy_for_loopback(caller_.environment),
               .extra_ca_file = ca_file_for(image_.registry)}),
      server_(format_text("{}://{}{}", plain_http ? "http" : "https",
                          image_.registry == kDefaultRegistry ? "registry-1." : "", image_.registry)),
      plain_http_(plain_http),
      may_fall_back_to_http_(!plain_http && is_local_registry(image_.registry)) {}

Result<std::string> RegistryClient::get_manifest(const std::string& name, const Cancel& cancel) {
  std::string bytes;
  const auto add = [&](std::string_view data) -> Result<> {
    if (bytes.append(data).size() > kMaxManifestBytes) {
      return fail(ErrorKind::too_large, "its manifest is past the limit of {}",
                  format_size(kMaxManifestBytes));
    }
    return {};
  };
  FL_TRY(download("manifests/" + name, add, cancel));
  if (is_digest(name) && as_digest(sha256(bytes)) != name) {
    return fail(ErrorKind::failed, "the manifest {} has the wrong digest {}", name, as_digest(sha256(bytes)));
  }
  return bytes;
}

Result<> RegistryClient::get_blob(const std::string& digest, std::uint64_t size, const ByteSink& sink,
                                  const Cancel& cancel) {
  Digest hasher(Digest::Algorithm::sha256);
  std::uint64_t count = 0;
  const auto hash_and_forward = [&](std::string_view data) -> Result<> {
    count += data.size();
    if (count > size) {
      return fail(ErrorKind::failed,
                  "it is longer than the {} bytes that the manifest gives, so its digest is wrong", size);
    }
    hasher.add(data);
    return sink(data);
  };
  FL_TRY(download("blobs/" + digest, hash_and_forward, cancel));
  if (count < size) {
    return fail(ErrorKind::failed, "it is cut short: the registry has {} of its {} bytes. Push it again",
                count, size);
  }
  if (const std::string actual = as_digest(hasher.finish()); actual != digest) {
    return fail(ErrorKind::failed, "the registry's bytes have the wrong digest {}. Push it again", actual);
  }
  return {};
}

Result<> RegistryClient::download(const std::string& path, const ByteSink& sink, const Cancel& cancel) {
  std::uint64_t received = 0;
  for (Backoff backoff(kFirstBackoff, kMaxBackoff);;) {
    const std::uint64_t offset = received;
    std::optional<std::uint64_t> skip;
    Instant last_activity = SteadyClock::now();
    Result<> sink_result;
    const auto on_bytes = [&](const HttpResponse& response, std::string_view data) {
      // A server may ignore the range.
      skip = skip.value_or(response.header("content-range").empty() ? offset : 0);
      const std::uint64_t repeated = std::min(*skip, data.size());
      *skip -= repeated;
      received += data.size() - repeated;
      sink_result = sink(data.substr(repeated));
      last_activity = SteadyClock::now();
      return sink_result;
    };
    Result<> outcome = get(path, offset, on_bytes,
                           [&] { return SteadyClock::now() - last_activity > kStallTimeout || cancel(); });
    if (failed_as(outcome, ErrorKind::cancelled) && !cancel()) {
      outcome = fail(ErrorKind::unavailable, "no answer for {}", format_duration(kStallTimeout));
      // A stall counts as three failed attempts.
      backoff.advance();
      backoff.advance();
    }
    if (received > offset) {
      backoff.reset();
    }
    if (outcome || !sink_result || !is_outage(outcome.error())) {
      return outcome;
    }
    const Duration asked = outcome.error().retry_after_ms * 1ms;
    if (backoff.is_exhausted() || asked > kMaxRetryAfter) {
      return outcome.transform_error(with_context(
          received > 0 ? format_text("it is cut short after {} bytes", received) : image_.registry));
    }
    FL_TRY(backoff.pause(cancel, asked) ? Result<>() : cancelled());
  }
}

Result<> RegistryClient::get(const std::string& path, std::uint64_t offset, const HttpClient::BodySink& sink,
                             const Cancel& cancel) {
  const auto send = [&] {
    HttpRequest request{.url = format_text("{}/v2/{}/{}", server_, image_.repository, path),
                        .headers = {{"accept", std::string(kManifestTypes)}}};
    if (offset > 0) {
      request.headers.emplace_back("range", format_text("bytes={}-", offset));
    }
    if (!authorization_.empty()) {
      request.headers.emplace_back("authorization", authorization_);
    }
    return follow_redirects(std::move(request), sink, cancel);
  };
  Result<FinalResponse> first = send();
  // Only the first request may fall back to plain HTTP, and not if the failure was a bad certificate.
  if (std::exchange(may_fall_back_to_http_, false) && !first &&
      !first.error().message.contains("certificate")) {
    server_ = "http://" + image_.registry;
    first = send();
  }
  FinalResponse last = FL_TRY(std::move(first));
  const auto is_from_registry = [&] { return server_of(last.url) == server_of(server_); };
  if (const std::string_view challenge = last.response.header("www-authenticate");
      last.response.status == 401 && !challenge.empty() && is_from_registry()) {
    FL_TRY(authenticate(challenge, cancel));
    last = FL_TRY(send());
  }
  if (kind_of_status(last.response.status) == ErrorKind::denied && !is_from_registry()) {
    return fail(ErrorKind::denied,
                "{} redirects to {}, which denies the request (HTTP {}). A login is not sent to another host",
                image_.registry, printable(server_of(last.url)), last.response.status);
  }
  return last.response.ok() ? Result<>() : error_for(last.response);
}

Result<FinalResponse> RegistryClient::follow_redirects(HttpRequest request, const HttpClient::BodySink& sink,
                                                       const Cancel& cancel) {
  for (unsigned count = 0; count < kMaxRedirects; ++count) {
    HttpResponse response = FL_TRY(client_.send(request, cancel, sink));
    if (response.status / 100 != 3 || response.header("location").empty()) {
      return FinalResponse{.response = std::move(response), .url = std::move(request.url)};
    }
    const std::string next = FL_TRY(resolve_url(request.url, std::string(response.header("location"))));
    if (server_of(next) != server_of(request.url)) {
      std::erase_if(request.headers, [](const auto& header) { return header.first == "authorization"; });
      request = {.headers = request.headers};
    }
    request.url = next;
  }
  return fail(ErrorKind::failed, "the registry redirects more than {} times", kMaxRedirects);
}

Result<> RegistryClient::authenticate(std::string_view challenge, const Cancel& cancel) {
  if (!login_) {
    login_ = FL_TRY(find_login(image_, caller_, cancel));
  }
  const std::map<std::string, std::string> parts = parse_challenge(challenge);
  if (parts.at("") != "bearer") {
    authorization_ = login_->user.empty() ? "" : basic_authorization(*login_);
    return {};
  }
  const std::string token =
      login_->access_token.empty() ? FL_TRY(fetch_token(parts, cancel)) : login_->access_token;
  if (token.empty() || !std::ranges::all_of(token, [](char letter) { return letter > ' '; })) {
    return fail(ErrorKind::denied, "the registry's token service gave no token");
  }
  authorization_ = "Bearer " + token;
  return {};
}

Result<std::string> RegistryClient::fetch_token(const std::map<std::string, std::string>& challenge,
                                                const Cancel& cancel) {
  const std::string realm = challenge.contains("realm") ? challenge.at("realm") : "";
  // A loopback registry without TLS must not make the credentials cross a network unencrypted.
  constexpr std::string_view kPlain = "http://";
  const std::string service = server_of(realm);
  const bool may_be_plain = server_.starts_with(kPlain) && service.starts_with(kPlain) &&
                            (plain_http_ || is_local_registry(service.substr(kPlain.size())));
  if (!service.starts_with("https://") && !may_be_plain) {
    return fail(ErrorKind::denied, "the registry names a token service without TLS, {}",
                quoted_message(realm));
  }
  std::string form = "scope=" + percent_encode(format_text("repository:{}:pull", image_.repository));
  if (challenge.contains("service")) {
    form += "&service=" + percent_encode(challenge.at("service"));
  }
  HttpRequest request{.url = format_text("{}{}{}", realm, realm.contains('?') ? '&' : '?', form)};
  if (!login_->identity_token.empty()) {
    form += "&grant_type=refresh_token&client_id=feedline&refresh_token=" +
            percent_encode(login_->identity_token);
    request = {.method = "POST",
               .url = realm,
               .headers = {{"content-type", "application/x-www-form-urlencoded"}},
               .body = payload_of(form)};
  } else if (!login_->user.empty()) {
    request.headers.emplace_back("authorization", basic_authorization(*login_));
  }
  const HttpResponse response = FL_TRY(follow_redirects(std::move(request), {}, cancel)).response;
  if (!response.ok()) {
    return error_for(response);
  }
  const Json body = parse_json(response.body);
  return text_of(body, body.contains("token") ? "token" : "access_token");
}

std::unexpected<Error> RegistryClient::error_for(const HttpResponse& response) const {
  const Json body = parse_json(response.body);
  const Json& errors = field_of(body, "errors");
  const std::string detail =
      errors.is_array() && !errors.empty() ? ", " + quoted_message(text_of(errors[0], "message")) : "";
  const ErrorKind kind = kind_of_status(response.status);
  if (kind == ErrorKind::denied) {
    return fail(kind, "{} denied {} (HTTP {}{}). Check the name, and run `docker login {}`", image_.registry,
                login_ && !login_->is_anonymous() ? "these credentials" : "an anonymous user",
                response.status, detail, image_.registry);
  }
  const char* cause =
      kind == ErrorKind::not_found ? "it is not found in the registry" : "the registry refuses";
  return std::unexpected(with_retry_after({kind == ErrorKind::stale ? ErrorKind::failed : kind,
                                           format_text("{} (HTTP {}{})", cause, response.status, detail)},
                                          response));
}

}  // namespace feedline::image
