#pragma once

#include <atomic>
#include <cstdint>

#include "base/stopwatch.h"

namespace feedline {

/// What the cache has done since the worker started. Reads that the kernel serves by itself are not counted.
struct CacheCounters {
  std::atomic<std::uint64_t> hit_bytes = 0;      ///< Served without waiting for the source.
  std::atomic<std::uint64_t> miss_bytes = 0;     ///< Served after waiting for the source.
  std::atomic<std::uint64_t> fetched_bytes = 0;  ///< Received from the source, prefetches included.
  std::atomic<std::uint64_t> peer_bytes = 0;     ///< Received from peers.
  std::atomic<std::uint64_t> sent_to_peers_bytes = 0;
  std::atomic<std::uint64_t> staged_bytes = 0;   ///< Disk space of unsent writes and their journals.
  std::atomic<std::uint64_t> volume_bytes = 0;   ///< Disk space of volumes and images.
  std::atomic<std::uint64_t> scratch_bytes = 0;  ///< Disk space of what clients write into mounts of the Hub.
  std::atomic<unsigned> active_uploads = 0;
  Stopwatch disk_write_time;  ///< Runs while fetched bytes are written to disk.
};

}  // namespace feedline
