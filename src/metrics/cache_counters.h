#pragma once

#include <atomic>
#include <cstdint>

#include "base/stopwatch.h"

namespace feedline {

/// What the cache has done since the worker started. Reads that the kernel answers itself are not seen.
struct CacheCounters {
  std::atomic<std::uint64_t> hit_bytes = 0;            ///< Served without waiting for the source.
  std::atomic<std::uint64_t> miss_bytes = 0;           ///< Served after waiting for it.
  std::atomic<std::uint64_t> fetched_bytes = 0;        ///< Received from it, also ahead of need.
  std::atomic<std::uint64_t> peer_bytes = 0;           ///< Received from other members of a cluster.
  std::atomic<std::uint64_t> sent_to_peers_bytes = 0;  ///< Sent to them.
  std::atomic<std::uint64_t> staged_bytes = 0;  ///< The disk that unsent writes and their journals take now.
  std::atomic<std::uint64_t> volume_bytes = 0;  ///< The disk that volumes and images take now.
  std::atomic<unsigned> active_uploads = 0;     ///< How many changes are being sent now.
  Stopwatch disk_write_time;                    ///< Runs while fetched bytes are written to the disk.
};

}  // namespace feedline
