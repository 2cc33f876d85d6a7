#pragma once

#include <atomic>
#include <cstdint>

namespace feedline::volume {

/// The progress of a long job, such as a build or a download. Any thread may read it.
struct JobProgress {
  std::atomic<std::uint64_t> files = 0;  ///< The total, like `bytes`.
  std::atomic<std::uint64_t> bytes = 0;
  std::atomic<std::uint64_t> done_bytes = 0;
  std::atomic<bool> totals_known = false;  ///< Until then, the totals are still being counted.
};

}  // namespace feedline::volume
