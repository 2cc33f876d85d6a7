#pragma once

#include <atomic>
#include <string_view>

#include "frontends/fuse/kernel/request_memory.h"

namespace feedline::fuse {

/// Notices when one thread makes all of a mount's requests, one small request after another, as a starting
/// interpreter does. Most of each round trip is then the time that two sleeping cores take to wake. So the
/// one listener that is needed polls for a moment before it sleeps. Thread-safe, and a race only delays the
/// mode.
class SoleCaller {
 public:
  [[nodiscard]] bool is_present() const { return streak_.load(std::memory_order_relaxed) >= kMinStreak; }

  /// Call it before reading a request.
  void poll(const Fd& device);

  /// Takes each request that has been read. `arguments` follow its header.
  void record(const fuse_in_header& header, std::string_view arguments);
  void reset();

 private:
  static constexpr unsigned kMinStreak = 32;

  std::atomic<std::uint32_t> thread_ = 0;
  std::atomic<unsigned> streak_ = 0;
  std::atomic<Instant> waiting_since_;
  std::atomic<int> promptness_ = 0;  // Positive if most of the last requests came within the polling time.
};

}  // namespace feedline::fuse
