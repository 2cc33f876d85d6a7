#pragma once

#include <functional>

#include "base/cancel.h"
#include "base/result.h"
#include "sources/retry/congestion_control.h"

namespace feedline {

/// Lets only one of two hedged attempts produce output. The first attempt to call the gate wins, and has
/// `output` run. The other gets `cancelled`.
using OutputGate = std::function<Result<>(const std::function<Result<>()>& output)>;

/// One request to a source. It must pass on everything that it receives through `gate`.
using HedgedAttempt = std::function<Result<>(const OutputGate& gate, const Cancel& cancel)>;

/// Runs `attempt`, and hedges it with a second one on another fiber if the first is slow to respond. An
/// attempt with no output for `stall_timeout` fails as `unavailable`. Latencies and throttling are reported
/// to `congestion`.
Result<> run_hedged(const HedgedAttempt& attempt, Duration stall_timeout, CongestionControl& congestion,
                    const Cancel& cancel);

}  // namespace feedline
