#pragma once

#include <cstdint>
#include <memory>

#include "base/cancel.h"
#include "base/mutex.h"

namespace feedline {

/// A counting semaphore for bytes of memory. Thread-safe, and must outlive its allocations.
class MemoryBudget {
  struct Release {
    std::uint64_t bytes;
    void operator()(MemoryBudget* budget) const;
  };

 public:
  /// Releases its bytes when destroyed. Null if none were granted.
  using Allocation = std::unique_ptr<MemoryBudget, Release>;

  explicit MemoryBudget(std::uint64_t bytes) : free_(bytes) {}

  [[nodiscard]] Allocation try_acquire(std::uint64_t bytes);

  /// Waits until enough bytes are released. `bytes` must not exceed the whole budget.
  [[nodiscard]] Allocation acquire(std::uint64_t bytes, const Cancel& cancel);

 private:
  Mutex mutex_;
  ConditionVariable released_;
  std::uint64_t free_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
