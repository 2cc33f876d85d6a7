#include "app/worker/http_services.h"

#include "app/worker/monitor_reports.h"
#include "view/checkout.h"

namespace feedline {

Result<> HttpServices::listen(const EndpointInfo& endpoint, Fd socket, OnWrite on_write) {
  const http::Certificate certificate =
      settings_.tls_cert.empty() ? nullptr
                                 : FL_TRY(http::load_certificate(settings_.tls_cert, settings_.tls_key));
  Cache& cache = views_.cache();
  const s3::EndpointCredentials credentials{
      .access_key = endpoint.access_key, .secret_key = endpoint.secret_key, .token = endpoint.token};
  const MutexLock lock(mutex_);
  endpoint_.emplace(cache, credentials, std::move(on_write));
  FL_TRY(set_buckets());
  http::Handler* first = &monitor_.emplace(endpoint.monitor_token, monitor_reports(home_, cache), *endpoint_);
  if (views_.cluster() != nullptr) {
    first = &peers_.emplace(*views_.cluster(), *first);
  }
  server_.emplace(std::move(socket), certificate, *first);
  return {};
}

Result<> HttpServices::sync_sources() {
  const MutexLock lock(mutex_);
  return endpoint_ ? set_buckets() : Result<>();
}

Result<> HttpServices::set_buckets() {
  const std::shared_ptr<const s3::Buckets> before = endpoint_->buckets();
  s3::Buckets buckets;
  for (const NamedSource& named : sources_.current().value_or({})) {
    const auto old = before->find(named.name);
    const View::Options options{.single_object = named.single_object, .ttl = settings_.endpoint_ttl};
    const bool is_new = old == before->end() || old->second.id != named.id;
    std::shared_ptr<View> view = is_new ? FL_TRY(views_.open(named.source, options)) : old->second.view;
    if (is_new && view->checkout() != nullptr) {
      view->checkout()->follow("endpoint " + named.id);
    }
    buckets[named.name] = {.name = named.name,
                           .id = named.id,
                           .added = named.added,
                           .writable = named.writable,
                           .view = std::move(view)};
  }
  endpoint_->set_buckets(std::move(buckets));
  return {};
}

}  // namespace feedline
