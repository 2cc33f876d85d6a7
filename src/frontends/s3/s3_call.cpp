#include "frontends/s3/s3_call.h"

namespace feedline::s3 {
namespace {

constexpr std::string_view kDeclaration = R"(<?xml version="1.0" encoding="UTF-8"?>)";

/// A name in this domain resolves to this machine, so a client can put the bucket in the host name.
constexpr std::string_view kLocalDomain = ".localhost";

std::pair<int, const char*> code_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::cancelled:
      return {0, ""};
    case ErrorKind::usage:
      return {400, "InvalidArgument"};
    case ErrorKind::too_large:
      return {400, "EntityTooLarge"};
    case ErrorKind::denied:
    case ErrorKind::expired:
      return {403, "AccessDenied"};
    case ErrorKind::not_found:
      return {404, "NoSuchKey"};
    case ErrorKind::exists:
      return {412, "PreconditionFailed"};
    case ErrorKind::throttled:
      return {503, "SlowDown"};
    case ErrorKind::stale:
    case ErrorKind::unavailable:
      return {503, "ServiceUnavailable"};
    case ErrorKind::no_space:
      return {507, "InsufficientStorage"};
    default:
      return {500, "InternalError"};
  }
}

}  // namespace

S3Error::S3Error(const Error& error)
    : S3Error(code_of(error.kind).first, code_of(error.kind).second, error.message) {}

std::string S3Error::xml() const {
  return format_text("<Error>{}{}</Error>", xml_element("Code", code), xml_element("Message", message));
}

S3Error error_in_request(const Error& error) {
  const std::map<ErrorKind, const char*> codes{{ErrorKind::usage, "BadRequest"},
                                               {ErrorKind::too_large, "RequestHeaderSectionTooLarge"},
                                               {ErrorKind::unavailable, "RequestTimeout"}};
  return codes.contains(error.kind) ? S3Error(400, codes.at(error.kind), error.message) : S3Error(error);
}

S3Result<RequestTarget> RequestTarget::of(const http::Request& request) {
  std::string_view sent = request.target;
  // AWS's CRT client sends the whole URL.
  if (sent.starts_with("http") && sent.contains("://")) {
    sent.remove_prefix(std::min(sent.find('/', sent.find("://") + 3), sent.size()));
  }
  RequestTarget target{.sent_path = sent.substr(0, sent.find('?'))};
  if (!sent.starts_with('/')) {
    return s3_error(400, "InvalidURI", "the target is not a path");
  }
  std::string_view rest = target.sent_path.substr(1);
  const std::string_view host = request.header("host").substr(0, request.header("host").find(':'));
  if (host.ends_with(kLocalDomain)) {
    target.bucket = lower_case(host.substr(0, host.size() - kLocalDomain.size()));
  } else {
    const std::string_view bucket = rest.substr(0, rest.find('/'));
    target.bucket = lower_case(percent_decode(bucket));
    rest.remove_prefix(std::min(bucket.size() + 1, rest.size()));
  }
  target.key = percent_decode(rest);
  if (target.key.size() > kMaxKeyBytes) {
    return s3_error(400, "KeyTooLongError", "a key has at most {} bytes", kMaxKeyBytes);
  }
  const auto pairs = split(sent.substr(std::min(target.sent_path.size() + 1, sent.size())), '&');
  target.query.reserve(pairs.size());
  for (const std::string_view pair : pairs) {
    const std::string_view name = pair.substr(0, pair.find('='));
    if (!name.empty()) {
      target.query.emplace_back(form_decode(name),
                                form_decode(pair.substr(std::min(name.size() + 1, pair.size()))));
    }
  }
  return target;
}

bool RequestTarget::has(std::string_view name) const {
  return std::ranges::contains(query, name, &HttpHeaders::value_type::first);
}

S3Result<std::size_t> RequestTarget::count(std::string_view name, std::size_t most) const {
  const std::optional<std::size_t> number = has(name) ? parse_number<std::size_t>(get(name)) : most;
  if (!number) {
    return s3_error(400, "InvalidArgument", "{} is not a count", name);
  }
  return std::min(*number, most);
}

S3Result<std::optional<std::uint64_t>> number_in(const http::Request& request, std::string_view header) {
  const std::optional<std::uint64_t> number = parse_number<std::uint64_t>(request.header(header));
  if (!number && !request.header(header).empty()) {
    return s3_error(400, "InvalidArgument", "the header {} is not a number", header);
  }
  return number;
}

std::string header_lines(const HttpHeaders& headers) {
  std::string lines;
  for (const auto& [name, value] : headers) {
    lines.append(name).append(": ").append(value).append("\r\n");
  }
  return lines;
}

std::string xml_element(std::string_view name, std::string_view text) {
  std::string xml = format_text("<{}>", name);
  for (const char character : text) {
    if (std::string_view("&<>").contains(character) || static_cast<unsigned char>(character) < ' ') {
      xml += format_text("&#{};", +character);
    } else {
      xml += character;
    }
  }
  return xml.append("</").append(name).append(">");
}

std::string key_element(const RequestTarget& target, std::string_view name, std::string_view key) {
  return xml_element(name, target.has("encoding-type") ? percent_encode(key, "/") : std::string(key));
}

std::string xml_document(std::string_view root, std::string_view content) {
  return format_text(R"(<{0} xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{1}</{0}>)", root, content);
}

S3Result<> respond_with_xml(http::Exchange& exchange, std::string_view xml) {
  return exchange.respond(200, kXmlContentType, std::string(kDeclaration).append(xml));
}

std::string etag_of(const std::string& version) {
  constexpr std::size_t kMd5Digits = 32;
  const std::size_t digits = std::min(version.find_first_not_of("0123456789abcdef"), version.size());
  const bool is_of_s3 = digits == kMd5Digits &&
                        (version.size() == digits ||
                         (version[digits] == '-' && parse_number<unsigned>(version.substr(digits + 1))));
  return format_text("\"{}\"", is_of_s3 ? version : to_hex(md5(version)) + "-1");
}

bool etag_matches(std::string_view header, const std::string& version) {
  const std::string etag = etag_of(version);
  return !version.empty() && std::ranges::any_of(split(header, ','), [&](std::string_view named) {
    return trim(named) == "*" || trim(named, " \"W/") == trim(etag, "\"");
  });
}

}  // namespace feedline::s3
