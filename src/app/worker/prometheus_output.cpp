#include "app/worker/prometheus_output.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "control/diagnosis.h"

namespace feedline {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class MetricFamilies {
 public:
  /// By Prometheus's convention, a name that ends in `_total` is a counter. Any other is a gauge.
  void add(const std::string& name, const char* help, auto number, Labels labels = {}) {
    auto family = std::ranges::find(families_, "feedline_" + name, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      using prometheus::MetricType;
      family = families_.insert(family,
                                {.name = "feedline_" + name,
                                 .help = help,
                                 .type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge});
    }
    const auto value = static_cast<double>(number);
    family->metric.push_back({.label = std::move(labels), .counter = {value}, .gauge = {value}});
  }

  [[nodiscard]] std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

/// One label that is not UTF-8 would fail the whole scrape.
std::string as_label(const std::string& text) {
  return is_utf8(text) ? text : percent_encode(text, "/:");
}

void add_mount(MetricFamilies& out, const MountStatus& mount) {
  Labels labels{{"mount", as_label(mount.folder)}, {"source", as_label(mount.source)}};
  if (!mount.tenant.empty()) {
    labels.emplace_back("namespace", as_label(mount.tenant));
  }
  const auto with = [&](const char* name, std::string_view value) {
    Labels more = labels;
    more.emplace_back(name, std::string(value));
    return more;
  };
  const ReadStats& total = mount.reads.total;
  out.add("mount_read_bytes_total", "Given to readers, without what the kernel serves by itself.",
          total.read_bytes, labels);
  for (const auto& [from, bytes] : {std::pair("source", total.fetched_bytes), {"peers", total.peer_bytes}}) {
    out.add("mount_received_bytes_total", "Received for the mount, also ahead of need.", bytes,
            with("from", from));
  }
  for (const auto& [what, wait] : {std::pair("remote", total.remote_wait), {"disk", total.disk_wait}}) {
    out.add("mount_wait_seconds_total", "Time in which some reader waited.", to_seconds(wait),
            with("on", what));
  }
  out.add("mount_throttled_requests_total", "Requests that the source told to slow down.", total.throttles,
          labels);
  out.add("mount_working_set_bytes", "An estimate of the data in use.", mount.reads.working_set_bytes,
          labels);
  out.add("mount_cache_shortfall_bytes", "By how much the cache is too small, while readers wait for that.",
          mount.diagnosis.missing_bytes, labels);
  out.add("mount_unsent_bytes", "Written, and not yet in the source.", mount.uploads.bytes, labels);
  for (const std::string_view cause : cause_names()) {
    out.add("mount_diagnosis", "1 for the cause for which readers wait.",
            cause == name_of(mount.diagnosis.cause), with("cause", cause));
  }
}

void add_cache(MetricFamilies& out, const CacheStatus& cache) {
  out.add("cache_capacity_bytes", "The most disk that the cache uses.", cache.capacity_bytes);
  out.add("cache_used_bytes", "The disk that it uses now.", cache.used_bytes);
  out.add("cache_pinned_bytes", "What is pinned of that.", cache.pinned_bytes);
  for (const CacheDiskStatus& disk : cache.disks) {
    const Labels labels{{"folder", as_label(disk.folder)}};
    out.add("cache_disk_used_bytes", "What objects take in one of the cache's folders.", disk.used_bytes,
            labels);
    out.add("cache_disk_up", "1 while the folder takes objects, and 0 if it is full or has failed.",
            disk.problem.empty(), labels);
  }
  out.add("cache_hit_bytes_total", "Served from the cache, by all mounts and listeners.", cache.hit_bytes);
  out.add("cache_miss_bytes_total", "Served after a wait for a source or a peer.", cache.miss_bytes);
  out.add("source_received_bytes_total", "Received from sources.", cache.fetched_bytes);
  out.add("peer_received_bytes_total", "Received from other members.", cache.peer_bytes);
  out.add("peer_sent_bytes_total", "Sent to other members.", cache.shared_bytes);
}

}  // namespace

std::string status_as_metrics(const DaemonStatus& status) {
  MetricFamilies out;
  out.add("worker_restarts_total", "How often the worker has been replaced.", status.restarts);
  out.add("processors_busy_ratio", "Of the processors on which the worker may run.", status.load.processors);
  out.add("disk_busy_ratio", "Of the cache's disk.", status.load.disk);
  add_cache(out, status.cache);
  out.add("unsent_files", "Written, and not yet in their source.", status.uploads.files);
  out.add("unsent_bytes", "The size of those files.", status.uploads.bytes);
  out.add("failed_uploads", "Files that cannot be sent.", status.uploads.failed.size());
  out.add("preloads", "Preloads that are running.", status.preloads.size());
  out.add("preload_remaining_bytes", "What they have yet to fetch.",
          std::ranges::fold_left(status.preloads, 0UL, [](std::uint64_t sum, const Progress& preload) {
            return sum + preload.bytes - std::min(preload.bytes, preload.done_bytes);
          }));
  const auto up = std::ranges::count(status.cluster.members, std::string(), &MemberStatus::problem);
  for (const auto& [state, count] :
       {std::pair("up", up), {"down", std::ssize(status.cluster.members) - up}}) {
    out.add("cluster_members", "As this member sees them.", count, {{"state", state}});
  }
  out.add("other_zone_received_bytes_total", "Received from members in other zones.",
          status.cluster.other_zone_bytes);
  for (const auto& [purpose, calls] : status.cluster.calls) {
    const Labels labels{{"purpose", purpose}};
    out.add("peer_calls_made_total", "Calls to other members.", calls.made, labels);
    out.add("peer_calls_served_total", "Calls from other members.", calls.served, labels);
    out.add("peer_message_bytes_total", "Sent in requests and responses, without the objects' bytes.",
            calls.sent_bytes, labels);
  }
  out.add("etcd_up", "0 while this member can't reach its etcd.", status.cluster.problem.empty());
  for (const TenantStatus& tenant : status.tenants) {
    const Labels labels{{"namespace", as_label(tenant.name)}};
    out.add("tenant_cached_bytes", "Cached bytes that the namespace has used last.", tenant.cached_bytes,
            labels);
    out.add("tenant_held_bytes", "Its volumes, tables and unsent writes.", tenant.held_bytes, labels);
    out.add("tenant_quota_bytes", "The most that it may hold.", tenant.quota_bytes, labels);
  }
  for (const MountStatus& mount : status.mounts) {
    add_mount(out, mount);
  }
  return out.text();
}

}  // namespace feedline
