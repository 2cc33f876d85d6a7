#include "metrics/meter.h"

namespace feedline {

MeterSet::Subscription MeterSet::subscribe(MeteredFolder folder, Meter& meter) {
  const std::scoped_lock lock(mutex_);
  const auto entry = subscriptions_.emplace(subscriptions_.end(), std::move(folder), &meter);
  return {&meter, [this, entry](void*) {
            const std::scoped_lock ending(mutex_);
            subscriptions_.erase(entry);
          }};
}

void MeterSet::record_fetch(const FetchedChunk& fetched) {
  const Object& object = fetched.object;
  const std::uint64_t bytes = fetched.bytes;
  const std::shared_lock lock(mutex_);
  for (const auto& [folder, meter] : subscriptions_) {
    if (folder.origin == object.origin && object.key.starts_with(folder.prefix)) {
      (fetched.from_peer ? meter->peer_bytes : meter->fetched_bytes) += bytes;
      const bool is_refetch = meter->working_set.record_fetch(object, fetched.chunk);
      meter->crowded_bytes += !fetched.has_room || (is_refetch && fetched.cache_is_full) ? bytes : 0;
    }
  }
}

MeterSet::MeterStatus MeterSet::status_of(const Meter& meter) {
  MeterStatus status{.total = {.read_bytes = meter.read_bytes,
                               .fetched_bytes = meter.fetched_bytes,
                               .peer_bytes = meter.peer_bytes,
                               .crowded_bytes = meter.crowded_bytes,
                               .remote_wait = meter.remote_wait.elapsed(),
                               .disk_wait = meter.disk_wait.elapsed()}};
  const std::shared_lock lock(mutex_);
  for (const auto& [folder, subscriber] : subscriptions_) {
    if (subscriber == &meter) {
      const SourceStatus source = folder.source_status();
      status.total.throttles += source.throttles;
      status.is_throttled = status.is_throttled || source.is_throttled;
      status.in_outage = status.in_outage || source.in_outage;
      status.is_denied = status.is_denied || source.is_denied;
    }
  }
  return status;
}

}  // namespace feedline
