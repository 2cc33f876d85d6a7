#include "read/overflow_cache.h"

namespace feedline {
namespace {

/// A prefetched chunk that is still unread after this time may be evicted for another.
constexpr Duration kAbandonedAfter = 10s;

/// The memory of a chunk's key and of the containers' nodes.
constexpr std::uint64_t kOverheadBytes = 512;

}  // namespace

MemoryBudget::Allocation OverflowCache::reserve(std::uint64_t bytes) {
  if (MemoryBudget::Allocation memory = budget_.try_acquire(bytes + kOverheadBytes)) {
    return memory;
  }
  const Instant cutoff = clock_.now() - kAbandonedAfter;
  const MutexLock lock(mutex_);
  std::erase_if(unread_, [&](const auto& chunk) { return chunk.second.arrived < cutoff; });
  return budget_.try_acquire(bytes + kOverheadBytes);
}

void OverflowCache::put(const std::string& key, const SharedBuffer& bytes, MemoryBudget::Allocation memory) {
  const MutexLock lock(mutex_);
  if (memory) {
    unread_[key] = {.bytes = bytes, .memory = std::move(memory), .arrived = clock_.now()};
  } else {
    read_.put(key, bytes, bytes->size() + kOverheadBytes);
  }
}

void OverflowCache::put_weak(const std::string& key, const SharedBuffer& bytes) {
  const MutexLock lock(mutex_);
  std::erase_if(weak_, [](const auto& chunk) { return chunk.second.expired(); });
  weak_[key] = bytes;
}

SharedBuffer OverflowCache::take(const std::string& key) {
  const MutexLock lock(mutex_);
  if (const auto unread = unread_.extract(key)) {
    const SharedBuffer& bytes = unread.mapped().bytes;
    return read_.put(key, bytes, bytes->size() + kOverheadBytes);
  }
  if (const SharedBuffer* bytes = read_.find(key)) {
    return *bytes;
  }
  const auto weak = weak_.find(key);
  return weak != weak_.end() ? weak->second.lock() : nullptr;
}

bool OverflowCache::contains(const std::string& key) {
  const MutexLock lock(mutex_);
  return unread_.contains(key) || read_.find(key) != nullptr;
}

void OverflowCache::erase_prefix(std::string_view prefix) {
  const MutexLock lock(mutex_);
  std::erase_if(unread_, [&](const auto& chunk) { return chunk.first.starts_with(prefix); });
  read_.erase_prefix(prefix);
  std::erase_if(weak_, [&](const auto& chunk) { return chunk.first.starts_with(prefix); });
}

}  // namespace feedline
