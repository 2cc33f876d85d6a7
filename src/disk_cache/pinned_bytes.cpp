#include "disk_cache/pinned_bytes.h"

#include <utility>

namespace feedline {

std::uint64_t PinnedBytes::at(WallTime until) const {
  const MutexLock lock(mutex_);
  const auto pin = pins_.find(until);
  return pin == pins_.end() ? 0 : pin->second;
}

void PinnedBytes::set(WallTime until, std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  const std::uint64_t before = std::exchange(pins_[until], bytes);
  if (bytes == 0) {
    pins_.erase(until);
  }
  if (until > added_up_at_) {
    total_ += bytes - before;
    next_expiry_ = std::min(next_expiry_.load(), until);
  }
}

void PinnedBytes::assign(const std::map<WallTime, std::uint64_t>& pins) {
  const MutexLock lock(mutex_);
  pins_ = pins;
  add_up();
}

std::uint64_t PinnedBytes::total() const {
  if (WallClock::now() >= next_expiry_.load()) {
    const MutexLock lock(mutex_);
    add_up();
  }
  return total_;
}

void PinnedBytes::add_up() const {
  added_up_at_ = WallClock::now();
  const auto first = pins_.upper_bound(added_up_at_);
  std::uint64_t total = 0;
  for (auto pin = first; pin != pins_.end(); ++pin) {
    total += pin->second;
  }
  total_ = total;
  next_expiry_ = first == pins_.end() ? WallTime::max() : first->first;
}

}  // namespace feedline
