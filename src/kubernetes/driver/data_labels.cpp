#include "kubernetes/driver/data_labels.h"

#include <unistd.h>

#include <bit>
#include <ranges>

#include "control/daemon_client.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kLabelInterval = 2s;

/// A measurement reads each cached object's record, so it takes at most one part in this many of the time.
constexpr int kLabelMeasuringShare = 100;
constexpr Duration kMinLabelMeasuringInterval = 5s;

/// The kubelet publishes a mounted volume again within this time. Afterwards the cached bytes can only
/// shrink.
constexpr Duration kRepublishedWithin = 5min;
constexpr Duration kUnmountedMeasuringInterval = 1min;

/// Every component of Kubernetes reads a node's labels.
constexpr std::size_t kMaxLabelsOfANamespace = 32;

/// Rounding to a power of two keeps the node from being changed often.
std::string mebibytes_of(std::uint64_t bytes) {
  return std::to_string(std::bit_floor(std::max<std::uint64_t>(bytes / kMiB, 1)));
}

std::string_view namespace_part_of(std::string_view label) {
  return label.substr(0, label.find('.', kDataLabelPrefix.size()));
}

}  // namespace

DataLabels::DataLabels(ApiClient& api, DaemonHome home, std::string node)
    : api_(api), home_(std::move(home)), node_(std::move(node)) {
  const Json stored = parse_json(read_file(file_, kGiB).value_or(""));
  for (const auto& [label, entry] : stored.items()) {
    if (const Result<SourceAddress> address = parse_address(text_at(entry, "source"))) {
      entries_[label] = {.source = {.address = *address},
                         .cached = {.bytes = count_at(entry, "bytes"),
                                    .origin = text_at(entry, "origin"),
                                    .index = text_at(entry, "index")}};
    }
  }
  loop_.emplace(std::bind_front(&DataLabels::reconcile, this));
}

void DataLabels::add(const std::string& label, const Target& source) {
  const MutexLock lock(mutex_);
  Entry& entry = entries_[label];
  entry.source = source;
  entry.cached = {.bytes = entry.cached.bytes};
  entry.published = SteadyClock::now();
  auto own = entries_ | std::views::filter([&](const auto& other) {
               return namespace_part_of(other.first) == namespace_part_of(label);
             });
  if (std::cmp_greater(std::ranges::distance(own), kMaxLabelsOfANamespace)) {
    entries_.erase(
        std::ranges::min_element(own, {}, [](const auto& other) { return other.second.published; }).base());
  }
}

Result<Duration> DataLabels::reconcile(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const std::map<std::string, Entry> entries = entries_;
  lock.unlock();
  for (const auto& [label, entry] : entries) {
    const Instant start = SteadyClock::now();
    if (start < entry.next_measurement) {
      continue;
    }
    const Result<CachedBytes> cached = measure(entry, cancel);
    const bool may_be_mounted = start - entry.published < kRepublishedWithin;
    const MutexLock again(mutex_);
    const auto current = entries_.find(label);
    if (current == entries_.end() || current->second.published != entry.published) {
      continue;
    }
    if (!may_be_mounted && (cached ? cached->bytes == 0 : !entry.source.caller.environment.empty())) {
      entries_.erase(current);
      continue;
    }
    if (cached) {
      current->second.cached = *cached;
      current->second.source.caller = {};
    }
    current->second.next_measurement =
        start + std::max(kLabelMeasuringShare * (SteadyClock::now() - start),
                         may_be_mounted ? kMinLabelMeasuringInterval : kUnmountedMeasuringInterval);
  }
  return update_node().transform([] { return kLabelInterval; });
}

Result<CachedBytes> DataLabels::measure(const Entry& entry, const Cancel& cancel) const {
  CachedBytes cached = entry.cached;
  if (!cached.index.empty()) {
    cached.bytes = ::access(cached.index.c_str(), F_OK) == 0 ? cached.bytes : 0;
    return cached;
  }
  MeasureCached command{entry.source};
  if (!cached.origin.empty()) {
    command.target.identity = {.origin = cached.origin};
  }
  return expect<CachedBytes>(send_to_daemon(home_, command, cancel));
}

Result<> DataLabels::update_node() {
  Json labels = Json::object();
  Json stored = Json::object();
  MutexLock lock(mutex_);
  for (const auto& [label, entry] : entries_) {
    if (const CachedBytes& cached = entry.cached; cached.bytes > 0) {
      labels[label] = mebibytes_of(cached.bytes);
      stored[label] = {{"source", entry.source.address.text()},
                       {"bytes", cached.bytes},
                       {"origin", cached.origin},
                       {"index", cached.index}};
    }
  }
  lock.unlock();
  if (labels == applied_) {
    return {};
  }
  FL_TRY(replace_file(file_, stored.dump(-1, ' ', false, Json::error_handler_t::replace),
                      Durability::process_crash));
  Json changes = labels;
  const Json node = FL_TRY(api_.get(kNodes, "", node_));
  for (const auto& [label, value] : at(node, "metadata", "labels").items()) {
    if (label.starts_with(kDataLabelPrefix) && !labels.contains(label)) {
      changes[label] = nullptr;
    }
  }
  FL_TRY(changes.empty()
             ? Result<>()
             : api_.patch(kNodes, object_named("", node_), {{"metadata", {{"labels", changes}}}}));
  applied_ = labels;
  return {};
}

}  // namespace feedline::kubernetes
