#include "frontends/s3/s3_endpoint.h"

#include "base/log.h"
#include "base/random.h"
#include "frontends/s3/request_body.h"
#include "frontends/s3/routes.h"
#include "frontends/s3/s3_operations.h"

namespace feedline::s3 {
namespace {

constexpr Duration kUploadGcInterval = 1min;

void send_error(http::Exchange& exchange, const S3Error& error) {
  const std::string id = format_text("{:016X}", random_id());
  if (error.status >= 500 && error.status != 501 && exchange.connection().is_authenticated()) {
    const std::string_view target = exchange.request().target;
    log::warning("cannot answer {} {}: {} (request {})", exchange.request().method,
                 printable(target.substr(0, target.find('?'))), error.message, id);
  }
  if (exchange.has_begun_response() || error.status == 0) {
    exchange.abort_response();
  } else {
    std::ignore = exchange.respond(
        error.status, format_text("{}x-amz-request-id: {}\r\n", kXmlContentType, id), error.xml(id));
  }
}

}  // namespace

S3Endpoint::S3Endpoint(Cache& cache, std::vector<EndpointCredentials> credentials,
                       objects::ObjectMutations::Listener on_change)
    : cache_(cache),
      authenticator_(std::move(credentials)),
      on_change_(std::move(on_change)),
      uploads_(cache, std::bind_front(&S3Endpoint::view_of_upload, this)),
      completed_(cache.folder()),
      upload_gc_(kUploadGcInterval, [this] {
        uploads_.end_abandoned();
        completed_.remove_old();
      }) {}

std::shared_ptr<View> S3Endpoint::view_of_upload(const std::string& destination) {
  const MutexLock lock(mutex_);
  for (const auto& [name, bucket] : *buckets_) {
    if (destination.starts_with(bucket.id + '/')) {
      return bucket.view;
    }
  }
  return nullptr;
}

void S3Endpoint::set_buckets(Buckets buckets) {
  // The old views are destroyed after the unlock.
  auto replaced = std::make_shared<const Buckets>(std::move(buckets));
  const MutexLock lock(mutex_);
  buckets_.swap(replaced);
}

std::shared_ptr<const Buckets> S3Endpoint::buckets() {
  const MutexLock lock(mutex_);
  return buckets_;
}

void S3Endpoint::serve(http::Exchange& exchange) {
  if (const S3Result<> result = dispatch(exchange); !result) {
    send_error(exchange, result.error());
  }
}

void S3Endpoint::reject(http::Exchange& exchange, const Error& error) {
  send_error(exchange, error_in_request(error));
}

S3Result<> S3Endpoint::dispatch(http::Exchange& exchange) {
  RequestTarget target = FL_TRY(RequestTarget::of(exchange.request()));
  // The signer refers to the query as it was signed.
  const RequestTarget signed_target = target;
  const ChunkSigner sign_chunk =
      FL_TRY(authenticator_.authenticate(exchange.request(), signed_target, WallClock::now()));
  exchange.connection().mark_authenticated();
  const std::optional<http::Request> presigned = FL_TRY(take_headers_from_query(exchange.request(), target));
  const http::Request& request = presigned ? *presigned : exchange.request();

  const std::shared_ptr<const Buckets> all = buckets();
  if (target.sent_path == "/" && target.bucket.empty() && request.method == "GET") {
    FL_TRY(check_parameters(list_buckets_operation(), request, target));
    return list_buckets(exchange, target, *all);
  }
  const auto bucket = all->find(target.bucket);
  if (bucket == all->end()) {
    return s3_error(404, "NoSuchBucket", "there is no source named {}. `feedline source add` makes one",
                    printable(target.bucket));
  }
  const Operation& operation = *FL_TRY(route(request, target));
  FL_TRY(check_parameters(operation, request, target));
  if (request.method != "GET" && request.method != "HEAD" && !bucket->second.writable) {
    return s3_error(403, "AccessDenied",
                    "the source {} is read-only. Add it again with --read-write --replace", target.bucket);
  }
  const S3Call call{.exchange = exchange,
                    .request = request,
                    .target = target,
                    .sign_chunk = sign_chunk,
                    .buckets = *all,
                    .bucket = bucket->second,
                    .cache = cache_,
                    .counters = cache_.counters(),
                    .keys = keys_,
                    .metadata = metadata_,
                    .uploads = uploads_,
                    .completed = completed_,
                    .on_change = on_change_};
  FL_TRY(operation.takes_body ? S3Result<>() : receive_nothing(call));
  return operation.handler(call);
}

}  // namespace feedline::s3
