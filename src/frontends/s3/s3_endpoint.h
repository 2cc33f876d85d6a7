// This folder is the S3 endpoint, which serves each named source as a bucket. It authenticates a request,
// routes it to an operation, rejects parameters that the operation doesn't implement, and formats the
// response. The work on objects is done in src/objects.
#pragma once

#include "base/mutex.h"
#include "frontends/http/http_server.h"
#include "frontends/s3/authenticator.h"

namespace feedline::s3 {

/// Serves each named source as a bucket. Thread-safe.
class S3Endpoint final : public http::Handler {
 public:
  S3Endpoint(Cache& cache, std::vector<EndpointCredentials> credentials,
             objects::ObjectMutations::Listener on_change);

  /// Requests in progress continue with the buckets that they began with.
  void set_buckets(Buckets buckets);
  std::shared_ptr<const Buckets> buckets();

  void serve(http::Exchange& exchange) override;
  void reject(http::Exchange& exchange, const Error& error) override;

 private:
  S3Result<> dispatch(http::Exchange& exchange);
  std::shared_ptr<View> view_of_upload(const std::string& destination);

  Cache& cache_;
  Authenticator authenticator_;
  const objects::ObjectMutations::Listener on_change_;
  objects::ObjectKeys keys_;
  objects::ObjectMetadataCache metadata_;
  objects::MultipartStaging uploads_;
  const objects::CompletedUploads completed_;

  Mutex mutex_;
  std::shared_ptr<const Buckets> buckets_ FL_GUARDED_BY(mutex_) = std::make_shared<Buckets>();

  PeriodicTask upload_gc_;
};

}  // namespace feedline::s3
