// Limits the total size of a mount's files, as a Kubernetes claim does.
//
// Other machines may write the same folder, and nothing records its size. So the files are added up from
// their listings, and this mount's growth since is counted on top. They are added up again whenever half of
// the room that was left is used, so all writers together pass the limit by little.
#pragma once

#include <functional>

#include "base/async_mutex.h"
#include "base/clock.h"
#include "base/result.h"

namespace feedline::writing {

/// Thread-safe.
class SizeLimit {
 public:
  /// Adds up the sizes of all files, with the unsent ones.
  using Measure = std::function<Result<std::uint64_t>(const Cancel& cancel)>;

  struct Usage {
    std::uint64_t limit = 0;
    std::uint64_t used = 0;
  };

  /// `file` holds the limit in bytes. It is read again with each measurement.
  SizeLimit(std::string file, Measure measure, const Clock& clock = real_clock())
      : file_(std::move(file)), measure_(std::move(measure)), clock_(clock) {}

  /// Counts a file's growth, or fails as `no_space`. It may wait for the source.
  Result<> grow(std::uint64_t bytes, const Cancel& cancel);

  /// As of the last measurement, with the growth since.
  [[nodiscard]] Usage usage() const { return {.limit = read_limit(), .used = used_}; }

 private:
  [[nodiscard]] std::uint64_t read_limit() const;
  Result<> measure(const Cancel& cancel);

  const std::string file_;
  const Measure measure_;
  const Clock& clock_;
  std::atomic<std::uint64_t> used_ = 0;

  AsyncMutex mutex_;  // Held during a measurement. It guards the rest.
  std::uint64_t limit_ = 0;
  std::uint64_t measure_above_ = 0;
  Instant outdated_at_;
};

}  // namespace feedline::writing
