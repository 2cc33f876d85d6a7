#pragma once

#include "disk_cache/disk_cache.h"
#include "metrics/cache_counters.h"
#include "write/upload/upload_queue.h"

namespace feedline::writing {

/// Makes writers wait for uploads while the disk cache or the upload queue is full. A wait fails as
/// `no_space` after the timeout, or once no upload can make room.
class Backpressure {
 public:
  Backpressure(StateMutex& mutex, StateJournal& journal, UploadQueue& queue, DiskCache& disk_cache,
               CacheCounters& counters, Duration timeout)
      : mutex_(mutex),
        journal_(journal),
        queue_(queue),
        disk_cache_(disk_cache),
        counters_(counters),
        timeout_(timeout) {}

  /// Calls `write` with space for `bytes` reserved in the disk cache. If the disk itself is full, it makes
  /// cached bytes give way and calls `write` once more.
  Result<> with_space_for(std::uint64_t bytes, const Cancel& cancel, const std::function<Result<>()>& write)
      FL_EXCLUDES(kStateLock);
  Result<> wait_for_queue_space(const Cancel& cancel) FL_REQUIRES(kStateLock);

 private:
  Result<DiskSpace::ReservationPtr> reserve(std::uint64_t bytes, const Cancel& cancel)
      FL_EXCLUDES(kStateLock);

  StateMutex& mutex_;
  StateJournal& journal_;
  UploadQueue& queue_;
  DiskCache& disk_cache_;
  CacheCounters& counters_;
  const Duration timeout_;
};

}  // namespace feedline::writing
