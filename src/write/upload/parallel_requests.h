#pragma once

#include <functional>

#include "base/result.h"
#include "sources/retry/congestion_control.h"

namespace feedline {

/// Calls `send` for each index below `count`, on as many fibers as the source's upload window has room for
/// requests of `bytes`. After a failure it starts no more, and returns that failure once the others have
/// ended.
Result<> send_in_parallel(const CongestionControl& congestion, std::size_t count, std::uint64_t bytes,
                          const std::function<Result<>(std::size_t index)>& send);

}  // namespace feedline
