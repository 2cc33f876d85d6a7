#include "base/memory_budget.h"

namespace feedline {

void MemoryBudget::GiveBack::operator()(MemoryBudget* budget) const {
  const MutexLock lock(budget->mutex_);
  budget->free_ += bytes;
  budget->given_back_.notify_one();
}

MemoryBudget::Share MemoryBudget::try_take(std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  if (free_ < bytes) {
    return nullptr;
  }
  free_ -= bytes;
  return {this, GiveBack{bytes}};
}

MemoryBudget::Share MemoryBudget::take(std::uint64_t bytes, const Cancel& cancel) {
  MutexLock lock(mutex_);
  if (!wait_for(given_back_, lock, cancel, [&] { return free_ >= bytes; })) {
    return nullptr;
  }
  free_ -= bytes;
  return {this, GiveBack{bytes}};
}

}  // namespace feedline
