#pragma once

#include <functional>

#include "base/cancel.h"
#include "base/result.h"
#include "sources/retry/congestion_control.h"

namespace feedline {

/// Runs `hand_over` unless a rival attempt has handed something over first, which gives `cancelled`.
using OutputGate = std::function<Result<>(const std::function<Result<>()>& output)>;

/// One request to a source. It passes on what it gets through `deliver` alone.
using HedgedAttempt = std::function<Result<>(const OutputGate& gate, const Cancel& cancel)>;

/// Runs `attempt`, and a second time beside it if the first is slow to answer. An attempt that delivers
/// nothing for `stall_limit` fails as `unavailable`. Tells `health` how it went.
Result<> run_hedged(const HedgedAttempt& attempt, Duration stall_timeout, CongestionControl& congestion,
                    const Cancel& cancel);

}  // namespace feedline
