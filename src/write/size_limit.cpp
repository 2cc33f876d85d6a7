#include "write/size_limit.h"

#include <mutex>

#include "base/units.h"
#include "os/fd.h"

namespace feedline::writing {
namespace {

/// Measurements that only keep the figure fresh take at most one part in this many of a writer's time.
constexpr int kMeasuringShare = 20;
constexpr Duration kMaxMeasurementAge = 1min;

}  // namespace

Result<> SizeLimit::grow(std::uint64_t bytes, const Cancel& cancel) {
  if (!mutex_.lock(cancel)) {
    return cancelled();
  }
  const std::unique_lock lock(mutex_, std::adopt_lock);
  // Files may have been deleted, so only a fresh measurement refuses a write.
  if (clock_.now() >= outdated_at_ || used_ + bytes > std::min(measure_above_, limit_)) {
    FL_TRY(measure(cancel));
  }
  if (used_ + bytes > limit_) {
    return fail(ErrorKind::no_space, "the claim's {} are used up. Delete files, or raise its request",
                format_size(limit_));
  }
  used_ += bytes;
  return {};
}

/// Without its file there is no limit, since a job must not fail for that.
std::uint64_t SizeLimit::read_limit() const {
  return parse_number<std::uint64_t>(trim(read_file(file_, kKiB).value_or(""))).value_or(INT64_MAX);
}

Result<> SizeLimit::measure(const Cancel& cancel) {
  const Instant start = clock_.now();
  const Result<std::uint64_t> measured = measure_(cancel);
  if (cancel()) {
    return cancelled();
  }
  // In an outage the count so far has to do.
  used_ = measured.value_or(used_.load());
  limit_ = read_limit();
  // The last hundredth is not halved further.
  measure_above_ = used_ + std::max((limit_ - std::min(limit_, used_.load())) / 2, limit_ / 100);
  outdated_at_ = clock_.now() + std::max(kMeasuringShare * (clock_.now() - start), kMaxMeasurementAge);
  return {};
}

}  // namespace feedline::writing
