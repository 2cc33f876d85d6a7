#include "app/worker/http_services.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "app/worker/prometheus_output.h"
#include "control/client_credentials.h"
#include "control/control_channel.h"
#include "control/json_output.h"
#include "os/unix_socket.h"
#include "view/branch_checkout.h"

namespace feedline {
namespace {

constexpr std::size_t kMaxLargestEntries = 200;
constexpr Duration kMaxPoolMetricsAge = 30s;

/// A report that formats the daemon's status. The status comes from the supervisor, since only it knows all
/// mounts.
auto status_report(const DaemonHome& home, const std::function<std::string(const DaemonStatus&)>& format) {
  return [home, format](const Cancel& cancel) -> Result<std::string> {
    ControlChannel supervisor(FL_TRY(connect_unix(home.socket())));
    return expect<DaemonStatus>(supervisor.call(GetStatus(), cancel)).transform(format);
  };
}

/// Kubernetes' controller renews this file on its node, and so needs no listener of its own.
std::string pool_metrics(const DaemonHome& home) {
  std::error_code missing;
  const auto written = std::filesystem::last_write_time(home.pool_metrics(), missing);
  const bool is_current = !missing && std::chrono::file_clock::now() - written < kMaxPoolMetricsAge;
  return is_current ? read_file(home.pool_metrics(), 64 * kMiB).value_or("") : "";
}

std::string cache_contents_as_json(DiskCache& disk_cache, const CacheCounters& counters) {
  nlohmann::json largest = nlohmann::json::array();
  for (const auto& [name, bytes] : disk_cache.largest_units(kMaxLargestEntries)) {
    largest.push_back({{"name", name}, {"bytes", bytes}});
  }
  const nlohmann::json all = {{"largest", largest}, {"sealed_bytes", counters.volume_bytes.load()}};
  return all.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Result<> HttpServices::listen(const EndpointInfo& endpoint, Fd socket, cluster::Cluster* cluster,
                              OnWrite on_write) {
  const http::Certificate certificate =
      settings_.tls_cert.empty() ? nullptr
                                 : FL_TRY(http::load_certificate(settings_.tls_cert, settings_.tls_key));
  const monitor::Reports reports{
      .status = status_report(home_, status_as_json),
      .metrics = status_report(
          home_,
          [this](const DaemonStatus& status) { return status_as_metrics(status) + pool_metrics(home_); }),
      .cached = [this](const Cancel&) {
        return cache_contents_as_json(cache_.disk_cache(), cache_.counters());
      }};
  std::vector<s3::EndpointCredentials> credentials{
      {.access_key = endpoint.access_key, .secret_key = endpoint.secret_key, .token = endpoint.token}};
  if (!settings_.other_token.empty()) {
    const ClientCredentials other = ClientCredentials::of_cluster(settings_.other_token);
    credentials.push_back(
        {.access_key = other.access_key, .secret_key = other.secret_key, .token = other.token});
  }
  const MutexLock lock(mutex_);
  endpoint_.emplace(cache_, credentials, std::move(on_write));
  FL_TRY(set_buckets());
  // Each handler passes the requests that are not its own to the next: peers, monitor, S3.
  http::Handler* first = &monitor_.emplace(endpoint.monitor_token, reports, *endpoint_);
  if (cluster != nullptr) {
    first = &peers_.emplace(*cluster, *first);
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
    std::shared_ptr<View> view =
        is_new ? FL_TRY(views_.open_subscribed(named.source, options)) : old->second.view;
    if (is_new && view->checkout() != nullptr) {
      view->checkout()->follow("endpoint " + named.id);
    }
    const SourceAddress& address = named.source.address;
    const StorageOptions storage = storage_options_in(named.source.caller.environment);
    buckets[named.name] = {
        .name = named.name,
        .id = named.id,
        .added = named.added,
        .writable = named.writable,
        .scheme = address.scheme,
        .storage = storage,
        .etags = {.are_md5s = !storage.sse.starts_with("aws:kms") && !is_directory_bucket(address.bucket)},
        .view = std::move(view)};
  }
  endpoint_->set_buckets(std::move(buckets));
  return {};
}

}  // namespace feedline
