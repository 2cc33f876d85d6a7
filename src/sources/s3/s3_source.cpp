#include "sources/s3/s3_source.h"

#include "sources/rest/rest.h"
#include "sources/s3/s3_responses.h"

namespace feedline {
namespace {

/// A request may meet a wrong region and then old credentials.
constexpr int kMaxCredentialsPerRequest = 3;

}  // namespace

std::string object_url(const std::string& key) {
  return '/' + percent_encode(key, "/");
}

S3Source::S3Source(const std::string& bucket, const Caller& caller)
    : requester_pays_(lower_case(variable(caller.environment, {"AWS_REQUEST_PAYER"})) == "requester"),
      provider_("feedline-aws", bucket, caller),
      writer_(*this, bucket) {}

Result<ListPage> S3Source::list(const ListRequest& request, const Cancel& cancel) {
  std::string url = "/?";
  if (!request.token.empty()) {
    url += "continuation-token=" + percent_encode(request.token) + '&';
  }
  // XML can't carry every character that a key can, hence the encoding.
  url +=
      format_text("{}encoding-type=url&list-type=2&max-keys={}&prefix={}",
                  request.recursive ? "" : "delimiter=%2F&", request.limit, percent_encode(request.prefix));
  if (request.token.empty() && !request.start_after.empty()) {
    url += "&start-after=" + percent_encode(request.start_after);
  }
  ListPage page = FL_TRY(parse_s3_listing(FL_TRY(send({.url = std::move(url)}, cancel)).body));
  if (!page.next_token.empty() && page.next_token == request.token) {
    return fail(ErrorKind::failed, "the store gives the same page of a listing again and again");
  }
  return page;
}

Result<ObjectInfo> S3Source::stat(const std::string& key, const Cancel& cancel) {
  return parse_s3_head(key, FL_TRY(send({.method = "HEAD", .url = object_url(key)}, cancel)));
}

Result<> S3Source::read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) {
  HttpRequest get{.url = object_url(request.key), .headers = headers_to_read(request)};
  get.headers.emplace_back("if-match", quoted_tag(request.version));
  return read_body(request, sink, [&](const HttpClient::BodySink& body) {
    return send(get, cancel, body).transform([](const HttpResponse&) {});
  });
}

/// S3 takes a signature for 15 minutes. It covers the version, and leaves the range open.
std::optional<PresignedRequest> S3Source::presign(const std::string& key, const std::string& version,
                                                  const Cancel& cancel) {
  const Result<CredentialProvider::CredentialsPtr> credentials = provider_.current(cancel);
  if (!credentials) {
    return std::nullopt;
  }
  HttpRequest get =
      signed_by(**credentials, {.url = object_url(key), .headers = {{"if-match", quoted_tag(version)}}});
  return PresignedRequest{.url = std::move(get.url), .headers = std::move(get.headers)};
}

Result<HttpResponse> S3Source::send(const HttpRequest& request, const Cancel& cancel,
                                    const HttpClient::BodySink& sink) {
  for (int tried = 1;; ++tried) {
    const CredentialProvider::CredentialsPtr key = FL_TRY(provider_.current(cancel));
    HttpResponse response = FL_TRY(send_as(*key, request, cancel, sink));
    if (response.ok()) {
      return response;
    }
    if (request.method == "HEAD" && (response.status == 400 || response.status == 403)) {
      // The response to a HEAD has no body to name the cause in.
      const HttpRequest get{.url = request.url, .headers = {{"range", "bytes=0-0"}}};
      response.body = FL_TRY(send_as(*key, get, cancel, {})).body;
    }
    S3ErrorResponse rejected = parse_s3_error(response, !key->access_key.empty());
    const bool refresh_may_help = rejected.error.kind == ErrorKind::denied ||
                                  rejected.error.kind == ErrorKind::expired ||
                                  (!rejected.region.empty() && rejected.region != key->region);
    if (!refresh_may_help || tried == kMaxCredentialsPerRequest) {
      return std::unexpected(std::move(rejected.error));
    }
    if (!provider_.refresh_after_denial(key, rejected.region, cancel)) {
      return cancel() ? cancelled() : std::unexpected(std::move(rejected.error));
    }
  }
}

HttpRequest S3Source::signed_by(const Credentials& credentials, HttpRequest request) {
  request.url.insert(0, credentials.url);
  if (requester_pays_) {
    request.headers.emplace_back("x-amz-request-payer", "requester");
  }
  signer_.sign(request, credentials, WallClock::now());
  request.headers.emplace_back("accept-encoding", "identity");
  return request;
}

Result<HttpResponse> S3Source::send_as(const Credentials& credentials, HttpRequest request,
                                       const Cancel& cancel, const HttpClient::BodySink& sink) {
  Result<HttpResponse> response =
      provider_.http(credentials).send(signed_by(credentials, std::move(request)), cancel, sink);
  if (!credentials.origin.starts_with("http")) {
    vendor_ = S3Vendor::amazon;  // Any other object store has its endpoint in its origin.
  } else if (response && !response->header("x-guploader-uploadid").empty()) {
    vendor_ = S3Vendor::google;  // Every response of its XML API has this header, at whatever address.
  }
  return response;
}

}  // namespace feedline
