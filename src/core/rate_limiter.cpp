#include "core/rate_limiter.h"

namespace feedline {
namespace {

/// Unused time is kept for this long, so that a late wake-up costs no throughput.
constexpr Duration kMaxBurst = 20ms;

}  // namespace

bool RateLimiter::acquire(std::uint64_t bytes, const Cancel& cancel) {
  if (!is_limited()) {
    return true;
  }
  const auto cost = std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(static_cast<double>(bytes) / static_cast<double>(bytes_per_second_)));
  const Instant now = SteadyClock::now();
  Instant free_at = free_at_;
  while (!free_at_.compare_exchange_weak(free_at, std::max(free_at, now - kMaxBurst) + cost)) {
  }
  if (free_at <= now || sleep_for(free_at - now, cancel)) {
    return true;
  }
  // The bytes won't be transferred, so later callers needn't wait for them.
  for (free_at = free_at_; !free_at_.compare_exchange_weak(free_at, free_at - cost);) {
  }
  return false;
}

}  // namespace feedline
