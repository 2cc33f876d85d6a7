#include "metrics/working_set.h"

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline {
namespace {

/// Just after a halving, the sample is half this size, and the estimate is off by 2% on average.
constexpr std::size_t kMaxSampledChunks = 4096;

/// In a shuffled epoch, the oldest use among this many refetches lies within 1% of the last epoch's start.
constexpr std::size_t kRecentRefetches = 128;

}  // namespace

bool WorkingSet::record_use(const Object& object, std::uint64_t chunk,
                            bool is_fetch) FL_NO_THREAD_SAFETY_ANALYSIS {
  const std::uint64_t hash = hash64(object.key) ^ hash64(bytes_of(chunk));
  if (hash > UINT64_MAX >> halvings_) {
    return false;
  }
  // A hit never waits here. One that is left out was most likely counted before.
  if (is_fetch) {
    mutex_.lock();
  } else if (!mutex_.try_lock()) {
    return false;
  }
  const std::scoped_lock lock(std::adopt_lock, mutex_);
  const std::uint64_t last_used =
      std::exchange(sample_[hash], {.bytes = object.bytes_in(chunk), .last_use = ++use_count_}).last_use;
  if (is_fetch && last_used > 0) {
    uses_before_refetch_.push_back(last_used);
  }
  if (uses_before_refetch_.size() > kRecentRefetches) {
    uses_before_refetch_.pop_front();
  }
  if (sample_.size() > kMaxSampledChunks) {
    const std::uint64_t highest = UINT64_MAX >> ++halvings_;
    std::erase_if(sample_, [&](const auto& entry) { return entry.first > highest; });
  }
  return last_used > 0;
}

std::uint64_t WorkingSet::bytes() const {
  const MutexLock lock(mutex_);
  const std::uint64_t horizon =
      uses_before_refetch_.size() < kRecentRefetches ? 0 : std::ranges::min(uses_before_refetch_);
  std::uint64_t sampled = 0;
  for (const auto& [hash, chunk] : sample_) {
    sampled += chunk.last_use >= horizon ? chunk.bytes : 0;
  }
  return sampled << halvings_;
}

}  // namespace feedline
