#include "sources/huggingface/hub_bucket_source.h"

#include "net/url.h"

namespace feedline {

HubBucketSource::HubBucketSource(const std::string& bucket, const Caller& caller, hub::SharedState& shared)
    : bucket_(bucket),
      client_(caller, shared),
      files_(client_,
             {.repository = bucket,
              .version_in =
                  [](const HttpResponse& response) { return std::string(response.header("x-xet-hash")); },
              .error_of = std::bind_front(&hub::Client::error_in, &client_)}) {}

Result<SourceIdentity> HubBucketSource::identify(const Cancel& /*cancel*/) const {
  SourceIdentity identity = FL_TRY(client_.identify());
  identity.origin += '/' + bucket_;
  return identity;
}

/// The Hub matches a prefix as text, so the page may have the folder's neighbours too.
Result<ListPage> HubBucketSource::list(const ListRequest& request, const Cancel& cancel) {
  const std::string_view folder = trim(request.prefix, "/");
  const std::string url =
      client_.url_of(format_text("/api/{}/tree{}{}?recursive={}", bucket_, folder.empty() ? "" : "/",
                                 percent_encode(folder), request.recursive));
  ListPage page = FL_TRY(
      client_.get_page(url, request.token, {}, std::bind_front(&hub::Client::error_in, &client_), cancel));
  hub::restrict_to(request, page);
  return page;
}

Result<ObjectInfo> HubBucketSource::stat(const std::string& key, const Cancel& cancel) {
  return files_.stat(key, url_of(key), cancel);
}

Result<> HubBucketSource::read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) {
  return files_.read(request, url_of(request.key), sink, cancel);
}

std::string HubBucketSource::url_of(const std::string& key) const {
  return client_.url_of(format_text("/{}/resolve/{}", bucket_, percent_encode(key)));
}

}  // namespace feedline
