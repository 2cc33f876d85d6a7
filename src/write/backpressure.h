// Writers wait for uploads and spills while the disk cache or the upload queue is full.
//
// A write that waits before it is staged has to hold its bytes in memory. So a writer is made to wait
// earlier, after a write and before its response, until the cache has headroom for the next write of every
// open file. Only when there are more writers than the cache can have headroom for does a write wait with its
// bytes.

#pragma once

#include "disk_cache/disk_cache.h"
#include "metrics/cache_counters.h"
#include "write/upload/part_uploader.h"
#include "write/upload/upload_queue.h"

namespace feedline::writing {

/// Thread-safe. Each wait ends after the timeout, or once no upload can make room.
class Backpressure {
 public:
  Backpressure(StateMutex& mutex, StateJournal& journal, Overlay& overlay, UploadQueue& queue,
               PartUploader& parts, DiskCache& disk_cache, CacheCounters& counters, TenantAccount* tenant,
               Duration timeout)
      : mutex_(mutex),
        journal_(journal),
        overlay_(overlay),
        queue_(queue),
        parts_(parts),
        disk_cache_(disk_cache),
        counters_(counters),
        tenant_(tenant),
        timeout_(timeout) {}

  /// Calls `write` with space for `bytes` reserved in the disk cache, or fails as `no_space`. If the disk
  /// itself is full, it calls `write` again as uploads make room.
  Result<> with_space_for(std::uint64_t bytes, const Cancel& cancel, const std::function<Result<>()>& write)
      FL_EXCLUDES(kStateLock);

  /// Waits until each open file could take a write of `bytes`.
  void wait_for_headroom(std::uint64_t bytes, const Cancel& cancel) FL_EXCLUDES(kStateLock);

  /// Fails as `no_space` if the queue stays full.
  Result<> wait_for_queue_space(const Cancel& cancel) FL_REQUIRES(kStateLock);

 private:
  Result<DiskSpace::ReservationPtr> reserve(std::uint64_t bytes, const Cancel& cancel)
      FL_EXCLUDES(kStateLock);
  bool has_headroom(std::uint64_t bytes) FL_EXCLUDES(kStateLock);

  /// Hurries the uploads, or else spills open files, and waits a moment. Returns false at once if none can
  /// make room.
  bool wait_for_uploads() FL_EXCLUDES(kStateLock);

  StateMutex& mutex_;
  StateJournal& journal_;
  Overlay& overlay_;
  UploadQueue& queue_;
  PartUploader& parts_;
  DiskCache& disk_cache_;
  CacheCounters& counters_;
  TenantAccount* const tenant_;  // Null for the machine's owner.
  const Duration timeout_;

  // However many writers wait, only the one that holds the mutex of its kind of wait polls for space.
  AsyncMutex reservation_mutex_;
  AsyncMutex headroom_mutex_;

  /// A wait for headroom has timed out. Writers then use up the headroom and fail, and don't wait again.
  std::atomic<bool> has_timed_out_ = false;
};

}  // namespace feedline::writing
