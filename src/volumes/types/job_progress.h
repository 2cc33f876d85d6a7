#pragma once

#include <atomic>
#include <cstdint>

namespace feedline::volume {

/// How far a long job is. Any thread may look.
struct JobProgress {
  std::atomic<std::uint64_t> files = 0;
  std::atomic<std::uint64_t> bytes = 0;
  std::atomic<std::uint64_t> done_bytes = 0;
  std::atomic<bool> totals_known = false;
};

}  // namespace feedline::volume
