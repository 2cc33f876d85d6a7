#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/cancel.h"
#include "base/mutex.h"

namespace feedline {

/// A number of bytes that its users share. Thread-safe, and must outlive its shares.
class MemoryBudget {
  struct Release {
    std::uint64_t bytes;
    void operator()(MemoryBudget* budget) const;
  };

 public:
  /// Gives its bytes back when destroyed. Null when none were granted.
  using Allocation = std::unique_ptr<MemoryBudget, Release>;

  explicit MemoryBudget(std::uint64_t bytes) : free_(bytes) {}

  [[nodiscard]] Allocation try_acquire(std::uint64_t bytes);

  /// Waits for others to give back. `bytes` must not exceed the whole budget.
  [[nodiscard]] Allocation acquire(std::uint64_t bytes, const Cancel& cancel);

 private:
  Mutex mutex_;
  std::condition_variable released_;
  std::uint64_t free_;  // Guarded by mutex_.
};

}  // namespace feedline
