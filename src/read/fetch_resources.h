#pragma once

#include <deque>

#include "core/limits.h"
#include "core/rate_limiter.h"
#include "disk_cache/disk_cache.h"
#include "metrics/cache_counters.h"
#include "metrics/meter.h"
#include "read/disk_write_queue.h"
#include "read/hint_buffer.h"
#include "read/in_flight_chunks.h"
#include "read/overflow_cache.h"
#include "read/prefetch_buffer.h"

namespace feedline {

/// What all of a machine's fetchers share. Thread-safe. Its destructor waits for the queued writes.
class FetchResources {
 public:
  struct Context {
    const Limits& limits;
    DiskCache& disk_cache;
    Bandwidth& bandwidth;
    CacheCounters& counters;
    MeterSet& meters;
    const Clock& clock = real_clock();
  };

  explicit FetchResources(const Context& context);

  DiskWriteQueue& write_queue_of(const Object& object) {
    return write_queues_.at(disk_cache.disk_of(object));
  }

  /// Whether the HintBuffer may write to its disk, which is the main folder's.
  [[nodiscard]] bool may_spill() const { return !write_queues_.front().was_slow(); }

  /// Waits until the disk cache has all the chunks that have arrived so far, unless a disk hangs.
  void drain_writes();

  /// Drops the chunks in memory whose keys start with `prefix`.
  void erase_prefix(std::string_view prefix);

  /// Frees the memory that readers no longer need. Call it about once a second.
  void trim();

  const Limits& limits;
  DiskCache& disk_cache;
  Bandwidth& bandwidth;
  CacheCounters& counters;
  MeterSet& meters;
  const Clock& clock;
  InFlightChunks in_flight;
  MemoryBudget download_buffers;
  OverflowCache overflow;
  PrefetchBuffer prefetched;
  HintBuffer hinted;

 private:
  std::deque<DiskWriteQueue> write_queues_;
};

}  // namespace feedline
