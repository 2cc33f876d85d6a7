#pragma once

#include "base/mutex.h"
#include "frontends/http/server.h"
#include "frontends/s3/authentication.h"

namespace feedline::s3 {

/// Serves each named source as a bucket. Thread-safe.
class Endpoint final : public http::Service {
 public:
  Endpoint(Cache& cache, Credentials credentials, objects::Changes::Listener on_change);

  /// Requests in progress keep the buckets that they began with.
  void set_buckets(Buckets buckets);
  std::shared_ptr<const Buckets> buckets();

  void serve(http::Exchange& exchange) override;
  void refuse(http::Exchange& exchange, const Error& error) override;

 private:
  Outcome<> answer(http::Exchange& exchange);

  Authenticator authenticator_;
  const objects::Changes::Listener on_change_;
  objects::Keys keys_;
  objects::MetadataCache metadata_;
  objects::PartedUploads uploads_;

  Mutex mutex_;
  std::shared_ptr<const Buckets> buckets_ = std::make_shared<Buckets>();  // Guarded by mutex_.

  Ticker tender_;
};

}  // namespace feedline::s3
