// This folder counts what the cache does, for `status`, `top` and the monitor: totals for the machine
// (CacheCounters), totals for each mount (Meter), and an estimate of each mount's working set. It only
// counts. Diagnoses are made elsewhere, from these numbers.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <shared_mutex>

#include "base/stopwatch.h"
#include "metrics/read_stats.h"
#include "metrics/working_set.h"

namespace feedline {

/// The live counters of one mount. ReadStats explains them. Thread-safe.
struct Meter {
  std::atomic<std::uint64_t> read_bytes = 0;
  std::atomic<std::uint64_t> fetched_bytes = 0;
  std::atomic<std::uint64_t> peer_bytes = 0;
  std::atomic<std::uint64_t> crowded_bytes = 0;
  Stopwatch remote_wait;
  Stopwatch disk_wait;
  WorkingSet working_set;
};

/// Adds each fetched chunk to the meters of the mounts that show its folder, whoever requested the chunk: a
/// prefetch or a preload fetches most of what a mount's readers read. Thread-safe.
class MeterSet {
 public:
  struct SourceStatus {
    std::uint64_t throttles = 0;
    bool is_throttled = false;
    bool in_outage = false;
    bool is_denied = false;
  };

  struct MeteredFolder {
    std::string origin;
    std::string prefix;
    std::function<SourceStatus()> source_status;
  };

  struct FetchedChunk {
    const Object& object;
    std::uint64_t chunk = 0;
    std::uint64_t bytes = 0;  ///< A hinted range may be a part of its chunk.
    bool from_peer = false;
    bool has_room = false;  ///< In the disk cache.
    bool cache_is_full = false;
  };

  struct MeterStatus {
    ReadStats total;
    bool is_throttled = false;
    bool in_outage = false;
    bool is_denied = false;
  };

  /// A folder's fetches count for a meter until this is destroyed. The meter, and all that `source_status`
  /// uses, must outlive the subscription.
  using Subscription = std::shared_ptr<void>;

  Subscription subscribe(MeteredFolder folder, Meter& meter);
  void record_fetch(const FetchedChunk& fetched);
  MeterStatus status_of(const Meter& meter);

 private:
  // Guards subscriptions_. It is a shared mutex, so that concurrent fetches don't wait for each other, and
  // the thread-safety analysis doesn't check it.
  std::shared_mutex mutex_;
  std::list<std::pair<MeteredFolder, Meter*>> subscriptions_;
};

}  // namespace feedline
