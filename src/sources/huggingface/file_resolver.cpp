#include "sources/huggingface/file_resolver.h"

#include "sources/rest/rest.h"

namespace feedline::hub {
namespace {

/// A link to the CDN lasts an hour. But it needs no token, so it also delays the effect of revoking one.
constexpr Duration kLinkLifetime = 10min;

}  // namespace

Result<ObjectInfo> FileResolver::stat(const std::string& key, const std::string& url, const Cancel& cancel) {
  return FL_TRY(resolve(key, url, cancel)).object;
}

Result<> FileResolver::read(const ReadRequest& request, const std::string& url, const ByteSink& sink,
                            const Cancel& cancel) {
  const Link link = FL_TRY(link_for(request, url, "", cancel));
  Result<> read = read_link(link, request, sink, cancel);
  if (failed_as(read, ErrorKind::expired)) {
    read = read_link(FL_TRY(link_for(request, url, link.url, cancel)), request, sink, cancel);
  }
  return failed_as(read, ErrorKind::expired) ? fail(ErrorKind::failed, "{}", read.error().message) : read;
}

Result<FileResolver::ResolvedFile> FileResolver::resolve(const std::string& key, const std::string& url,
                                                         const Cancel& cancel) {
  // The redirect for a large file has its size. Those before it are of a renamed repository, or lead to a
  // small file on the Hub itself.
  std::string version;
  const auto lacks_size = [&](const HttpResponse& response) {
    version = version.empty() ? options_.version_in(response) : version;
    return response.header("x-linked-size").empty();
  };
  const FinalResponse reply = FL_TRY(client_.send({.method = "HEAD", .url = url}, cancel, {}, lacks_size));
  const HttpResponse& response = reply.response;
  if (response.status >= 400) {
    return std::unexpected(options_.error_of(reply));
  }
  const std::string_view size = response.header(lacks_size(response) ? "content-length" : "x-linked-size");
  ResolvedFile file{.object = FL_TRY(checked_object({.key = key, .version = version}, size)),
                    .link = is_redirect(response) ? Link{.url = FL_TRY(redirect_target(reply.url, response))}
                                                  : FL_TRY(options_.link_to_server(key, reply))};
  client_.shared().links.put(link_key(version), file.link);
  return file;
}

Result<Link> FileResolver::link_for(const ReadRequest& request, const std::string& url,
                                    const std::string& expired, const Cancel& cancel) {
  const std::string key = link_key(request.version);
  const auto resolving = FL_TRY(client_.shared().requests.lead(key, cancel));
  if (const auto known = client_.shared().links.find(key, kLinkLifetime); known && known->url != expired) {
    return *known;
  }
  ResolvedFile file = FL_TRY(resolve(request.key, url, cancel).transform_error(missing_as_stale));
  if (file.object.version != request.version) {
    return fail(ErrorKind::stale, "the file has changed");
  }
  return std::move(file.link);
}

Result<> FileResolver::read_link(const Link& link, const ReadRequest& request, const ByteSink& sink,
                                 const Cancel& cancel) {
  const auto get = [&](const HttpClient::BodySink& body) -> Result<> {
    const FinalResponse reply =
        FL_TRY(client_.send({.url = link.url, .headers = headers_to_read(request)}, cancel, body));
    if (reply.response.ok()) {
      return {};
    }
    Error error = client_.error_in(reply);
    error.kind = is_outage(error) ? error.kind : ErrorKind::expired;
    return std::unexpected(error);
  };
  // The CDN's ETag is no version.
  return read_body(request, sink, get, [&](const HttpResponse& response) {
    return check_range(request, response,
                       link.is_of_one_version ? request.version : options_.version_in(response));
  });
}

std::string FileResolver::link_key(const std::string& version) const {
  return format_text("{}{} file {}", client_.account(), options_.repository, version);
}

}  // namespace feedline::hub
