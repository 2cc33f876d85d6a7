#pragma once

#include <list>
#include <memory>
#include <shared_mutex>

#include "base/stopwatch.h"
#include "metrics/read_stats.h"
#include "metrics/working_set.h"
#include "sources/retry/congestion_control.h"

namespace feedline {

/// Counts what happens to one mount's readers. Thread-safe.
struct Meter {
  std::atomic<std::uint64_t> read_bytes = 0;
  std::atomic<std::uint64_t> fetched_bytes = 0;
  std::atomic<std::uint64_t> peer_bytes = 0;
  std::atomic<std::uint64_t> crowded_bytes = 0;
  Stopwatch remote_wait;
  Stopwatch disk_wait;
  WorkingSet working_set;
};

/// Tells each meter of the bytes that arrive for its folders, whoever has asked for them: a prefetch or a
/// preload brings most of what a mount's readers find. Thread-safe.
class MeterSet {
 public:
  struct MeteredFolder {
    std::string origin;
    std::string prefix;
    const CongestionControl* health = nullptr;  ///< Of its source.
  };

  struct FetchedChunk {
    const Object& object;
    std::uint64_t chunk = 0;
    bool from_peer = false;
    bool is_cached = false;
    bool cache_is_full = false;
  };

  struct MeterStatus {
    ReadStats total;
    bool is_throttled = false;
    bool in_outage = false;
  };

  /// While it lives, a folder counts for a meter. The meter and the folder's health must outlive it.
  using Subscription = std::shared_ptr<void>;

  Subscription subscribe(MeteredFolder folder, Meter& meter);
  void record_fetch(const FetchedChunk& fetched);
  MeterStatus status_of(const Meter& meter);

 private:
  std::shared_mutex mutex_;
  std::list<std::pair<MeteredFolder, Meter*>> subscriptions_;  // Guarded by mutex_.
};

}  // namespace feedline
