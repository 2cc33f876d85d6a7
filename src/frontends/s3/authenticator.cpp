#include "frontends/s3/authenticator.h"

#include "base/dates.h"

namespace feedline::s3 {
namespace {

// These are S3's own limits.
constexpr Duration kMaxSkew = 15min;
constexpr std::chrono::seconds kMaxLifetime = std::chrono::days(7);

constexpr std::string_view kAdvice = "Run `eval \"$(feedline env)\"`";

/// The parts of a signature, from the Authorization header or from a presigned URL.
struct SignatureFields {
  std::string_view credential;  // KEY/DAY/REGION/s3/aws4_request
  std::string_view signed_headers;
  std::string_view signature;
  std::string_view time;
  std::string_view body_digest;
  bool is_presigned = false;
};

S3Result<SignatureFields> signature_fields_of(const http::Request& request, const RequestTarget& target) {
  const std::string_view header = request.header("authorization");
  if (header.empty() && target.get("X-Amz-Algorithm") == kSigningAlgorithm) {
    return SignatureFields{.credential = target.get("X-Amz-Credential"),
                           .signed_headers = target.get("X-Amz-SignedHeaders"),
                           .signature = target.get("X-Amz-Signature"),
                           .time = target.get("X-Amz-Date"),
                           .body_digest = kUnsignedBody,
                           .is_presigned = true};
  }
  if (header.empty() && !target.has("Signature") && !target.has("X-Amz-Algorithm")) {
    return s3_error(403, "AccessDenied", "the request has no credentials. {}", kAdvice);
  }
  if (!header.starts_with(kSigningAlgorithm)) {
    return s3_error(400, "InvalidRequest", "this kind of signature is not supported. Use {}",
                    kSigningAlgorithm);
  }
  const auto field = [&](std::string_view name) {
    const std::size_t start = header.find(name);
    return start == std::string_view::npos
               ? ""
               : trim(header.substr(start + name.size(), header.find(',', start) - start - name.size()));
  };
  if (request.header("x-amz-content-sha256").empty()) {
    return s3_error(400, "InvalidRequest", "the header x-amz-content-sha256 is missing");
  }
  return SignatureFields{.credential = field("Credential="),
                         .signed_headers = field("SignedHeaders="),
                         .signature = field("Signature="),
                         .time = request.header("x-amz-date"),
                         .body_digest = request.header("x-amz-content-sha256")};
}

S3Result<> check_time(const SignatureFields& fields, const RequestTarget& target, WallTime now) {
  const std::optional<WallTime> time = parse_date(fields.time, DateForm::compact);
  if (!time) {
    return s3_error(403, "AccessDenied", "the request has no valid X-Amz-Date");
  }
  if (!fields.is_presigned) {
    return std::chrono::abs(now - *time) <= kMaxSkew
               ? S3Result<>()
               : s3_error(403, "RequestTimeTooSkewed",
                          "the client's clock is more than 15 minutes from the daemon's");
  }
  const std::optional<unsigned> seconds = parse_number<unsigned>(target.get("X-Amz-Expires"));
  if (!seconds || std::chrono::seconds(*seconds) > kMaxLifetime) {
    return s3_error(400, "AuthorizationQueryParametersError",
                    "X-Amz-Expires must be a count of seconds, up to a week");
  }
  const bool is_valid = now >= *time - kMaxSkew && now <= *time + std::chrono::seconds(*seconds);
  return is_valid ? S3Result<>()
                  : s3_error(403, "AccessDenied", "the request has expired, or is not valid yet");
}

/// Requires the host and every `x-amz-` header to be signed. Otherwise the holder of a presigned URL for a
/// PUT could add a header that makes it a copy.
S3Result<std::string> canonical_headers(const SignatureFields& fields, const http::Request& request) {
  const std::vector<std::string_view> names = split(fields.signed_headers, ';');
  for (const auto& [name, value] : request.headers) {
    if ((name == "host" || (name.starts_with("x-amz-") && name != "x-amz-content-sha256")) &&
        !std::ranges::contains(names, name)) {
      return s3_error(403, "AccessDenied", "the header {} is not signed", name);
    }
  }
  if (names.size() > request.headers.size() + 1) {
    return s3_error(403, "SignatureDoesNotMatch", "more headers are signed than were sent");
  }
  std::string lines;
  for (const std::string_view wanted : names) {
    lines.append(wanted).push_back(':');
    const char* separator = "";
    for (const auto& [name, value] : request.headers) {
      if (name == wanted) {
        lines += std::exchange(separator, ",");
        std::ranges::unique_copy(value, std::back_inserter(lines),
                                 [](char left, char right) { return left == ' ' && right == ' '; });
      }
    }
    lines += '\n';
  }
  return lines;
}

std::string canonical_query(const RequestTarget& target) {
  HttpHeaders pairs;
  pairs.reserve(target.query.size());
  for (const auto& [name, value] : target.query) {
    if (name != "X-Amz-Signature") {
      pairs.emplace_back(percent_encode(name), percent_encode(value));
    }
  }
  std::ranges::sort(pairs);
  std::string query;
  for (const auto& [name, value] : pairs) {
    query.append(query.empty() ? "" : "&").append(name).append("=").append(value);
  }
  return query;
}

}  // namespace

S3Result<ChunkSigner> Authenticator::authenticate(const http::Request& request, const RequestTarget& target,
                                                  WallTime now) {
  constexpr std::string_view kBearer = "Bearer ";
  if (const std::string_view header = request.header("authorization"); header.starts_with(kBearer)) {
    const auto matches = [&](const EndpointCredentials& accepted) {
      return constant_time_equals(trim(header.substr(kBearer.size())), accepted.token);
    };
    return std::ranges::any_of(accepted_, matches)
               ? S3Result<ChunkSigner>()
               : s3_error(403, "InvalidToken", "the token is not this daemon's. {}", kAdvice);
  }
  const SignatureFields fields = FL_TRY(signature_fields_of(request, target));
  const std::vector<std::string_view> parts = split(fields.credential, '/');
  if (parts.size() != 5 || parts[1] != fields.time.substr(0, fields.time.find('T')) || parts[3] != "s3" ||
      parts[4] != "aws4_request" || fields.signature.empty()) {
    return s3_error(
        400, fields.is_presigned ? "AuthorizationQueryParametersError" : "AuthorizationHeaderMalformed",
        "the credential is not KEY/DAY/REGION/s3/aws4_request, for the day of X-Amz-Date");
  }
  const auto credentials = std::ranges::find(accepted_, parts[0], &EndpointCredentials::access_key);
  if (credentials == accepted_.end()) {
    return s3_error(403, "InvalidAccessKeyId", "the access key is not this daemon's. {}", kAdvice);
  }
  FL_TRY(check_time(fields, target, now));

  const std::string_view scope = fields.credential.substr(parts[0].size() + 1);
  const std::string rest =
      format_text("{}\n{}\n{}\n{}", canonical_query(target), FL_TRY(canonical_headers(fields, request)),
                  fields.signed_headers, fields.body_digest);
  const auto is_signed_with = [&](std::string_view path) {
    const std::string digest = to_hex(sha256(format_text("{}\n{}\n{}", request.method, path, rest)));
    return constant_time_equals(
        fields.signature,
        signer_.signature(credentials->secret_key, kSigningAlgorithm, fields.time, scope, digest));
  };
  // Some clients escape less in what they send than in what they sign.
  if (!is_signed_with(target.sent_path) &&
      !is_signed_with(percent_encode(percent_decode(target.sent_path), "/"))) {
    return s3_error(403, "SignatureDoesNotMatch", "the signature is wrong. {}", kAdvice);
  }
  return [this, credentials, time = fields.time, scope, last = std::string(fields.signature)](
             std::string_view algorithm, std::string_view chunk) mutable {
    return last = signer_.signature(credentials->secret_key, algorithm, time, scope,
                                    format_text("{}\n{}", last, chunk));
  };
}

}  // namespace feedline::s3
