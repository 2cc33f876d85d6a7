#pragma once

#include "base/cancel.h"
#include "base/result.h"
#include "sources/retry/congestion_control.h"

namespace feedline {

struct RetryPolicy {
  Duration timeout = 5min;      ///< Without progress for so long, a call fails with its last fault.
  Duration stall_timeout = 3s;  ///< A silent request is given up after this, and the next after twice that.
};

/// Calls `once`, with backoff, until it meets no passing fault. `progress` says how much has arrived so far.
/// A call that is cancelled names the last fault, if there was one.
Result<> retry(const std::function<Result<>(Duration stall_timeout)>& attempt,
               const std::function<std::uint64_t()>& progress, const RetryPolicy& policy,
               CongestionControl& congestion, const Cancel& cancel);

}  // namespace feedline
