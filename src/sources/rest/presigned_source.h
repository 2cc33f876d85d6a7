#pragma once

#include <map>
#include <memory>

#include "base/mutex.h"
#include "net/http_client.h"
#include "sources/source.h"

namespace feedline {

/// A source without credentials. It reads only the objects for which a peer has sent a presigned request.
/// Thread-safe.
class PresignedSource final : public Source {
 public:
  explicit PresignedSource(HttpClient::Options options) : http_(std::move(options)) {}

  /// The object can be read while the result lives. The result must not outlive this source.
  [[nodiscard]] std::shared_ptr<void> add_object(ObjectInfo object, PresignedRequest request);

  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override;
  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override;
  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override;

  /// Passes on the request that a peer has sent.
  std::optional<PresignedRequest> presign(const std::string& key, const std::string& version,
                                          const Cancel& cancel) override;

 private:
  struct PresignedObject {
    ObjectInfo object;
    PresignedRequest request;
  };

  /// An empty version stands for any.
  Result<PresignedObject> find_object(const std::string& key, const std::string& version);

  HttpClient http_;
  Mutex mutex_;
  std::multimap<std::string, PresignedObject> objects_ FL_GUARDED_BY(mutex_);  // By key.
};

}  // namespace feedline
