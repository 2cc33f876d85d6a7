#pragma once

#include <atomic>

#include "base/clock.h"

namespace feedline::cluster {

/// Decides for which small objects an owner asks the earlier owners before it fetches from the source. While
/// a dataset is read that no member has, those calls would outnumber all others. So after a run of objects
/// that were not found, only a sample is asked for, until one is found or the fetches pause. Thread-safe.
class ProbeSampler {
 public:
  /// The length of the run, and then the distance between two samples.
  static constexpr unsigned kInterval = 16;
  static constexpr Duration kPause = 2s;

  explicit ProbeSampler(const Clock& clock = real_clock()) : clock_(clock) {}

  /// Call it once for each object.
  bool should_probe() {
    const Instant now = clock_.now();
    if (now - last_object_.exchange(now) > kPause) {
      misses_ = 0;
    }
    return misses_ < kInterval || ++objects_ % kInterval == 0;
  }

  void record_probe(bool was_found) { misses_ = was_found ? 0 : std::min(misses_ + 1, kInterval); }

 private:
  const Clock& clock_;
  std::atomic<Instant> last_object_;
  std::atomic<unsigned> misses_ = 0;
  std::atomic<unsigned> objects_ = 0;
};

}  // namespace feedline::cluster
