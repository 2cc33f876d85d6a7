// Estimates how large a cache would have to be to hold what a job reads.
//
// It samples the chunks whose hash lies below a limit, and halves the limit when the sample grows too large,
// so a dataset of any size costs the same memory. Chunks that had to be fetched again show how far back the
// job's reuse reaches. A chunk that was last used before that point belongs to an earlier job.
#pragma once

#include <atomic>
#include <deque>
#include <unordered_map>

#include "base/mutex.h"
#include "core/object.h"

namespace feedline {

/// Thread-safe.
class WorkingSet {
 public:
  void record_hit(const Object& object, std::uint64_t chunk) { record_use(object, chunk, false); }

  /// Returns whether the chunk is known to have been read or fetched before.
  bool record_fetch(const Object& object, std::uint64_t chunk) { return record_use(object, chunk, true); }

  /// Exact up to a few thousand chunks, and within a few percent beyond.
  [[nodiscard]] std::uint64_t bytes() const;

 private:
  struct SampledChunk {
    std::uint64_t bytes = 0;
    std::uint64_t last_use = 0;
  };

  bool record_use(const Object& object, std::uint64_t chunk, bool is_fetch);

  std::atomic<unsigned> halvings_ = 0;

  mutable Mutex mutex_;
  std::unordered_map<std::uint64_t, SampledChunk> sample_ FL_GUARDED_BY(mutex_);  // By hash.
  // For each recent refetch, the chunk's last use before it.
  std::deque<std::uint64_t> uses_before_refetch_ FL_GUARDED_BY(mutex_);
  std::uint64_t use_count_ FL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline
