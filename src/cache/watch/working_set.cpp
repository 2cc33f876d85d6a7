#include "cache/watch/working_set.h"

#include "base/hash.h"
#include "base/packing.h"

namespace feedline {
namespace {

/// A sample of half as many is off by 2% on average.
constexpr std::size_t kMaxFollowed = 4096;

/// In a shuffled epoch, the oldest of so many returns reaches back to within 1% of the last epoch's start.
constexpr std::size_t kReturnsKept = 128;

}  // namespace

bool WorkingSet::note(const Object& object, std::uint64_t chunk, bool arrives) {
  const std::uint64_t hash = hash64(object.key) ^ hash64(bytes_of(chunk));
  if (hash > UINT64_MAX >> halvings_) {
    return false;
  }
  const MutexLock lock(mutex_);
  const std::uint64_t last_used =
      std::exchange(followed_[hash], {.bytes = object.bytes_in(chunk), .used = ++clock_}).used;
  if (arrives && last_used > 0) {
    reused_.push_back(last_used);
  }
  if (reused_.size() > kReturnsKept) {
    reused_.pop_front();
  }
  if (followed_.size() > kMaxFollowed) {
    const std::uint64_t highest = UINT64_MAX >> ++halvings_;
    std::erase_if(followed_, [&](const auto& entry) { return entry.first > highest; });
  }
  return last_used > 0;
}

std::uint64_t WorkingSet::bytes() const {
  const MutexLock lock(mutex_);
  const std::uint64_t horizon = reused_.size() < kReturnsKept ? 0 : std::ranges::min(reused_);
  std::uint64_t sampled = 0;
  for (const auto& [hash, chunk] : followed_) {
    sampled += chunk.used >= horizon ? chunk.bytes : 0;
  }
  return sampled << halvings_;
}

}  // namespace feedline
