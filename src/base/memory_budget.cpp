#include "base/memory_budget.h"

namespace feedline {

void MemoryBudget::Release::operator()(MemoryBudget* budget) const {
  const MutexLock lock(budget->mutex_);
  budget->free_ += bytes;
  budget->released_.notify_one();
}

MemoryBudget::Allocation MemoryBudget::try_acquire(std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  if (free_ < bytes) {
    return nullptr;
  }
  free_ -= bytes;
  return {this, Release{bytes}};
}

MemoryBudget::Allocation MemoryBudget::acquire(std::uint64_t bytes, const Cancel& cancel) {
  MutexLock lock(mutex_);
  if (!wait_for(released_, lock, cancel, [&] FL_REQUIRES(mutex_) { return free_ >= bytes; })) {
    return nullptr;
  }
  free_ -= bytes;
  return {this, Release{bytes}};
}

}  // namespace feedline
