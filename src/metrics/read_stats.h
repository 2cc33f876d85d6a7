#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.h"

namespace feedline {

/// What a mount's meter has counted, since its start or in a span of time.
struct ReadStats {
  std::uint64_t read_bytes = 0;     ///< Given to readers. Reads that the kernel serves are not counted.
  std::uint64_t fetched_bytes = 0;  ///< Received from the source, prefetches included.
  std::uint64_t peer_bytes = 0;     ///< Received from peers, prefetches included.
  std::uint64_t crowded_bytes = 0;  ///< Of those two, what a full cache refused, or had evicted before.
  std::uint64_t throttles = 0;      ///< Requests that the source told to slow down.
  Duration remote_wait = 0s;        ///< The time in which any reader waited for the source or a peer.
  Duration disk_wait = 0s;          ///< The time in which any reader was being served from the cache.

  [[nodiscard]] ReadStats since(const ReadStats& earlier) const {
    return {.read_bytes = read_bytes - earlier.read_bytes,
            .fetched_bytes = fetched_bytes - earlier.fetched_bytes,
            .peer_bytes = peer_bytes - earlier.peer_bytes,
            .crowded_bytes = crowded_bytes - earlier.crowded_bytes,
            .throttles = throttles - std::min(throttles, earlier.throttles),  // A source may have gone.
            .remote_wait = remote_wait - earlier.remote_wait,
            .disk_wait = disk_wait - earlier.disk_wait};
  }
};

}  // namespace feedline
