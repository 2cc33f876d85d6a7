#pragma once

#include <atomic>

#include "cluster/rpc/peer_messages.h"

namespace feedline::cluster {

/// How long a peer may be silent before it counts as down. When the machines or the network are overloaded,
/// living peers are silent for long. Taking them for dead would send their work to the others, and overload
/// those more. So the limit follows the silences that peers have come back from. Thread-safe.
class SilenceLimit {
 public:
  static constexpr Duration kMax = 30s;

  /// With no further long silence, the limit falls from kMax to kPeerTimeout within this time.
  static constexpr Duration kRecoveryTime = 1min;

  explicit SilenceLimit(const Clock& clock = real_clock()) : clock_(clock) {}

  [[nodiscard]] Duration get() const;

  /// A peer has answered after this silence.
  void record(Duration silence);

 private:
  const Clock& clock_;
  std::atomic<Instant> recovered_at_;  // When the limit will be kPeerTimeout again.
};

}  // namespace feedline::cluster
