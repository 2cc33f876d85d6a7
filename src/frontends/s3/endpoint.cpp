#include "frontends/s3/endpoint.h"

#include "base/log.h"
#include "frontends/s3/checked_body.h"
#include "frontends/s3/operations.h"
#include "frontends/s3/routes.h"

namespace feedline::s3 {
namespace {

constexpr Duration kTendInterval = 1min;

void tell(http::Exchange& exchange, const Refusal& refusal) {
  if (refusal.status >= 500 && refusal.status != 501 && exchange.connection().is_trusted()) {
    const std::string_view target = exchange.request().target;
    log::warning("cannot answer {} {}: {}", exchange.request().method,
                 printable(target.substr(0, target.find('?'))), refusal.message);
  }
  if (exchange.has_begun() || refusal.status == 0) {
    exchange.abandon();
  } else {
    std::ignore = exchange.respond(refusal.status, "Content-Type: application/xml\r\n", refusal.xml());
  }
}

}  // namespace

Endpoint::Endpoint(Cache& cache, Credentials credentials, objects::Changes::Listener on_change)
    : authenticator_(std::move(credentials)),
      on_change_(std::move(on_change)),
      uploads_(cache),
      tender_(kTendInterval, [this] { uploads_.end_abandoned(); }) {}

void Endpoint::set_buckets(Buckets buckets) {
  auto replaced = std::make_shared<const Buckets>(std::move(buckets));  // Its views end without the lock.
  const MutexLock lock(mutex_);
  buckets_.swap(replaced);
}

std::shared_ptr<const Buckets> Endpoint::buckets() {
  const MutexLock lock(mutex_);
  return buckets_;
}

void Endpoint::serve(http::Exchange& exchange) {
  if (const Outcome<> answered = answer(exchange); !answered) {
    tell(exchange, answered.error());
  }
}

void Endpoint::refuse(http::Exchange& exchange, const Error& error) {
  tell(exchange, refusal_of_request(error));
}

Outcome<> Endpoint::answer(http::Exchange& exchange) {
  Target target = FL_TRY(Target::of(exchange.request()));
  // The signer refers to the query as it was signed.
  const Target signed_target = target;
  const ChunkSigner sign_chunk =
      FL_TRY(authenticator_.admit(exchange.request(), signed_target, WallClock::now()));
  exchange.connection().trust();
  const std::optional<http::Request> presigned = FL_TRY(take_headers_from_query(exchange.request(), target));
  const http::Request& request = presigned ? *presigned : exchange.request();

  const std::shared_ptr<const Buckets> all = buckets();
  if (target.sent_path == "/" && target.bucket.empty() && request.method == "GET") {
    FL_TRY(check_parameters(list_buckets_operation(), request, target));
    return list_buckets(exchange, target, *all);
  }
  const auto bucket = all->find(target.bucket);
  if (bucket == all->end()) {
    return s3::refuse(404, "NoSuchBucket",
                      format_text("there is no source named {}. `feedline source add` makes one",
                                  printable(target.bucket)));
  }
  const Operation& operation = *FL_TRY(route(request, target));
  FL_TRY(check_parameters(operation, request, target));
  if (request.method != "GET" && request.method != "HEAD" && !bucket->second.writable) {
    return s3::refuse(
        403, "AccessDenied",
        format_text("the source {} is read-only. Add it again with --read-write --replace", target.bucket));
  }
  const Call call{.exchange = exchange,
                  .request = request,
                  .target = target,
                  .sign_chunk = sign_chunk,
                  .buckets = *all,
                  .bucket = bucket->second,
                  .keys = keys_,
                  .metadata = metadata_,
                  .uploads = uploads_,
                  .on_change = on_change_};
  FL_TRY(operation.takes_body ? Outcome<>() : receive_nothing(call));
  return operation.answer(call);
}

}  // namespace feedline::s3
