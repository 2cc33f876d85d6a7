#include "sources/presigned_source.h"

#include "sources/rest.h"
#include "sources/writer.h"

namespace feedline {

std::shared_ptr<void> PresignedSource::lend(ObjectInfo object, Presigned request) {
  std::string key = object.key;
  const MutexLock lock(mutex_);
  const auto loan = loans_.emplace(std::move(key), Loan{std::move(object), std::move(request)});
  return {this, [loan](PresignedSource* self) {
            const MutexLock ended(self->mutex_);
            self->loans_.erase(loan);
          }};
}

Result<ListPage> PresignedSource::list(const ListRequest& /*request*/, const Cancel& /*cancel*/) {
  return fail(ErrorKind::failed, "a presigned request can't list");
}

/// The signature is that of a GET, so it asks for a byte.
Result<ObjectInfo> PresignedSource::stat(const std::string& key, const Cancel& cancel) {
  ObjectInfo object = FL_TRY(loan_of(key, "")).object;
  std::string byte;
  FL_TRY(read({.key = key, .version = object.version, .size = object.size, .length = 1}, append_to(byte),
              cancel));
  return object;
}

Result<> PresignedSource::read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) {
  Presigned lent = FL_TRY(loan_of(request.key, request.version)).request;
  lent.headers.append_range(headers_to_read(request));
  const HttpRequest get{.url = std::move(lent.url), .headers = std::move(lent.headers)};
  return read_body(
      request, sink,
      [&](const HttpClient::BodySink& body) -> Result<> {
        const HttpResponse response = FL_TRY(http_.send(get, cancel, body));
        return response.ok() ? Result<>()
                             : fail(kind_of_status(response.status), "the store answers {}", response.status);
      },
      [&](const HttpResponse& response) {
        return check_range(request, response, version_of(response.header("etag")));
      });
}

Writer& PresignedSource::writer() {
  return no_writer();
}

Result<PresignedSource::Loan> PresignedSource::loan_of(const std::string& key, const std::string& version) {
  const MutexLock lock(mutex_);
  for (auto [loan, end] = loans_.equal_range(key); loan != end; ++loan) {
    if (version.empty() || loan->second.object.version == version) {
      return loan->second;
    }
  }
  return fail(ErrorKind::failed, "this member has no credentials for it");
}

}  // namespace feedline
