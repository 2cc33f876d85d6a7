#include "read/fetch_resources.h"

namespace feedline {
namespace {

/// What is not written by then can be fetched again.
constexpr Duration kDrainTimeout = 2s;

}  // namespace

FetchResources::FetchResources(const Context& context)
    : limits(context.limits),
      disk_cache(context.disk_cache),
      bandwidth(context.bandwidth),
      counters(context.counters),
      meters(context.meters),
      clock(context.clock),
      download_buffers(limits.download_bytes),
      overflow(limits.overflow_bytes, clock),
      prefetched(limits.prefetch_bytes, overflow, clock),
      hinted(overflow, disk_cache, clock) {
  for (std::size_t disk = 0; disk < disk_cache.disk_count(); ++disk) {
    write_queues_.emplace_back(limits.write_queue_bytes / disk_cache.disk_count(), limits.writers_per_disk,
                               clock);
  }
}

void FetchResources::drain_writes() {
  const Cancel timeout = cancel_after(kDrainTimeout);
  for (DiskWriteQueue& queue : write_queues_) {
    queue.drain(timeout);
  }
}

void FetchResources::erase_prefix(std::string_view prefix) {
  drain_writes();
  prefetched.erase_prefix(prefix);
  overflow.erase_prefix(prefix);
  hinted.erase_prefix(prefix);
}

void FetchResources::trim() {
  prefetched.expire();
  hinted.trim();
  Buffer::trim_pool();
}

}  // namespace feedline
