#include "sources/rest/presigned_source.h"

#include "sources/rest/rest.h"

namespace feedline {

std::shared_ptr<void> PresignedSource::add_object(ObjectInfo object, PresignedRequest request) {
  std::string key = object.key;
  const MutexLock lock(mutex_);
  const auto entry = objects_.emplace(std::move(key), PresignedObject{std::move(object), std::move(request)});
  return {this, [entry](PresignedSource* self) {
            const MutexLock erase_lock(self->mutex_);
            self->objects_.erase(entry);
          }};
}

Result<ListPage> PresignedSource::list(const ListRequest& /*request*/, const Cancel& /*cancel*/) {
  return fail(ErrorKind::failed, "a presigned request can't list");
}

/// The signature is valid only for a GET, so this reads one byte in place of a HEAD.
Result<ObjectInfo> PresignedSource::stat(const std::string& key, const Cancel& cancel) {
  ObjectInfo object = FL_TRY(find_object(key, "")).object;
  std::string byte;
  FL_TRY(read({.key = key, .version = object.version, .size = object.size, .length = 1}, append_to(byte),
              cancel));
  return object;
}

Result<> PresignedSource::read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) {
  PresignedRequest presigned = FL_TRY(find_object(request.key, request.version)).request;
  presigned.headers.append_range(headers_to_read(request));
  const HttpRequest get{.url = std::move(presigned.url), .headers = std::move(presigned.headers)};
  return read_body(request, sink, [&](const HttpClient::BodySink& body) -> Result<> {
    const HttpResponse response = FL_TRY(http_.send(get, cancel, body));
    if (response.ok()) {
      return {};
    }
    return std::unexpected(with_retry_after(
        {kind_of_status(response.status), format_text("the store answers {}", response.status)}, response));
  });
}

std::optional<PresignedRequest> PresignedSource::presign(const std::string& key, const std::string& version,
                                                         const Cancel& /*cancel*/) {
  const Result<PresignedObject> found = find_object(key, version);
  return found ? std::optional(found->request) : std::nullopt;
}

Result<PresignedSource::PresignedObject> PresignedSource::find_object(const std::string& key,
                                                                      const std::string& version) {
  const MutexLock lock(mutex_);
  for (auto [entry, end] = objects_.equal_range(key); entry != end; ++entry) {
    if (version.empty() || entry->second.object.version == version) {
      return entry->second;
    }
  }
  return fail(ErrorKind::failed, "this member has no credentials for it");
}

}  // namespace feedline
