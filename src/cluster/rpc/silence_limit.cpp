#include "cluster/rpc/silence_limit.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

/// The limit is this many times the longest silence. A heartbeat's usual interval leaves it alone.
constexpr int kSilenceMargin = 3;

constexpr int kRecoverySlowness = SilenceLimit::kRecoveryTime / SilenceLimit::kMax;

}  // namespace

Duration SilenceLimit::get() const {
  const Instant now = clock_.now();
  return kPeerTimeout + ((std::max(recovered_at_.load(), now) - now) / kRecoverySlowness);
}

void SilenceLimit::record(Duration silence) {
  const Duration added = std::min(kSilenceMargin * silence, kMax) - kPeerTimeout;
  if (added <= 0s) {
    return;
  }
  const Instant wanted = clock_.now() + (added * kRecoverySlowness);
  Instant present = recovered_at_;
  while (present < wanted && !recovered_at_.compare_exchange_weak(present, wanted)) {
  }
}

}  // namespace feedline::cluster
