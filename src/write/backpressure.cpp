#include "write/backpressure.h"

#include "write/upload/staging_space.h"

namespace feedline::writing {
namespace {

/// Each queued change takes about a kilobyte of memory.
constexpr std::size_t kMaxChanges = 100'000;

constexpr Duration kSpacePoll = 20ms;

}  // namespace

Result<> Backpressure::with_space_for(std::uint64_t bytes, const Cancel& cancel,
                                      const std::function<Result<>()>& write) {
  DiskSpace::ReservationPtr reservation = FL_TRY(reserve(bytes, cancel));
  if (Result<> written = write(); !failed_as(written, ErrorKind::no_space)) {
    return written;
  }
  reservation.reset();
  disk_cache_.on_disk_full();
  reservation = FL_TRY(reserve(bytes, cancel));
  return write();
}

Result<> Backpressure::wait_for_queue_space(const Cancel& cancel) {
  const Instant deadline = SteadyClock::now() + timeout_;
  const bool has_waited = mutex_.wait_for_progress(cancel, [&] FL_REQUIRES(kStateLock) {
    return queue_.changes().size() < kMaxChanges || !queue_.can_progress() || SteadyClock::now() > deadline;
  });
  if (has_waited && queue_.changes().size() >= kMaxChanges) {
    return fail(ErrorKind::no_space, "{} changes are waiting to be sent", kMaxChanges);
  }
  return has_waited ? Result<>() : cancelled();
}

Result<DiskSpace::ReservationPtr> Backpressure::reserve(std::uint64_t bytes, const Cancel& cancel) {
  const Instant deadline = SteadyClock::now() + timeout_;
  for (bool is_uploading = true;;) {
    if (DiskSpace::ReservationPtr reservation = disk_cache_.reserve(bytes, {.may_evict_active = true})) {
      return reservation;
    }
    if (!is_uploading || SteadyClock::now() > deadline) {
      if (may_stage_unreserved(disk_cache_, bytes)) {
        return DiskSpace::ReservationPtr();
      }
      return fail(ErrorKind::no_space, "unsent and pinned bytes fill the cache. Raise --cache-size");
    }
    {
      const StateLock lock(mutex_);
      is_uploading = queue_.can_progress(queue_.has_backoffs() ? UINT64_MAX : queue_.hurry(false)) ||
                     counters_.active_uploads > 0;
      if (is_uploading) {
        mutex_.wait_for_progress(kSpacePoll);
      }
    }
    if (cancel()) {
      return cancelled();
    }
    journal_.collect_garbage();
  }
}

}  // namespace feedline::writing
