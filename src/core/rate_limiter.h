#pragma once

#include <atomic>
#include <cstdint>

#include "base/cancel.h"

namespace feedline {

/// Paces transfers so that together they stay under a rate. Thread-safe.
class RateLimiter {
 public:
  /// 0 is no limit.
  explicit RateLimiter(std::uint64_t bytes_per_second = 0) : bytes_per_second_(bytes_per_second) {}

  [[nodiscard]] bool is_limited() const { return bytes_per_second_ > 0; }

  /// Waits until `bytes` more may be transferred, and returns false if cancelled first.
  [[nodiscard]] bool acquire(std::uint64_t bytes, const Cancel& cancel);

 private:
  const std::uint64_t bytes_per_second_;
  std::atomic<Instant> free_at_;  // When all the bytes that were granted will have passed at the rate.
};

/// The user's `--max-bandwidth`. A link carries both directions at once, so each has the whole rate.
struct Bandwidth {
  explicit Bandwidth(std::uint64_t bytes_per_second = 0)
      : download(bytes_per_second), upload(bytes_per_second) {}

  RateLimiter download;
  RateLimiter upload;
};

}  // namespace feedline
