#pragma once

#include <array>
#include <atomic>
#include <set>

#include "base/mutex.h"
#include "os/fd.h"

namespace feedline::fuse {

/// The requests of a mount whose callers have received a signal. libfuse would keep them too, but takes a
/// lock of the whole mount twice for every request. Here a request that isn't interrupted nearly never takes
/// one. Thread-safe.
class Interrupts {
 public:
  explicit Interrupts(const Fd& device) : device_(device) {}

  /// The request may have its reply already, or may not have reached its handler yet.
  void add(std::uint64_t request);

  /// Call it after the request's reply.
  void remove(std::uint64_t request);
  bool contains(std::uint64_t request);

 private:
  static constexpr std::size_t kCounters = 1021;  // A prime, since all IDs are even.

  std::atomic<std::uint32_t>& counter_of(std::uint64_t request) { return counters_[request % kCounters]; }

  const Fd& device_;
  std::array<std::atomic<std::uint32_t>, kCounters> counters_{};  // Counts the members of requests_, by hash.

  Mutex mutex_;
  std::set<std::uint64_t> requests_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::fuse
