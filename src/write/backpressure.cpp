#include "write/backpressure.h"

#include "write/upload/staging_space.h"

namespace feedline::writing {
namespace {

/// Each queued change takes about a kilobyte of memory.
constexpr std::size_t kMaxChanges = 100'000;

constexpr Duration kSpacePoll = 20ms;

/// Beside what the open files need, this share of the cache is headroom for the first writes of files that
/// are yet to be opened. Its limit is a thousand of FUSE's largest writes.
constexpr std::uint64_t kNewWritersShare = 16;
constexpr std::uint64_t kMaxNewWritersBytes = kGiB;

}  // namespace

Result<> Backpressure::with_space_for(std::uint64_t bytes, const Cancel& cancel,
                                      const std::function<Result<>()>& write) {
  const DiskSpace::ReservationPtr reservation = FL_TRY(reserve(bytes, cancel));
  const Instant deadline = SteadyClock::now() + timeout_;
  Result<> written = write();
  while (failed_as(written, ErrorKind::no_space) && SteadyClock::now() < deadline && !cancel() &&
         wait_for_uploads()) {
    journal_.collect_garbage();
    written = write();
  }
  return written;
}

void Backpressure::wait_for_headroom(std::uint64_t bytes, const Cancel& cancel) {
  if (has_headroom(bytes)) {
    has_timed_out_ = false;
    return;
  }
  if (!headroom_mutex_.lock(cancel)) {
    return;
  }
  const std::unique_lock polling(headroom_mutex_, std::adopt_lock);
  Instant last_progress = SteadyClock::now();
  std::uint64_t staged = counters_.staged_bytes;
  while (!has_timed_out_ && !has_headroom(bytes) && !cancel() && wait_for_uploads()) {
    journal_.collect_garbage();
    const std::uint64_t before = std::exchange(staged, counters_.staged_bytes.load());
    last_progress = staged < before ? SteadyClock::now() : last_progress;
    has_timed_out_ = SteadyClock::now() - last_progress > timeout_;
  }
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
  const auto try_reserve = [&] { return reserve_for_staging(disk_cache_, bytes, tenant_); };
  if (DiskSpace::ReservationPtr reservation = try_reserve()) {
    return reservation;
  }
  const Instant deadline = SteadyClock::now() + (has_timed_out_ ? 0s : timeout_);
  if (!reservation_mutex_.lock(cancel)) {
    return cancelled();
  }
  const std::unique_lock polling(reservation_mutex_, std::adopt_lock);
  for (bool may_wait = true;;) {
    if (DiskSpace::ReservationPtr reservation = try_reserve()) {
      return reservation;
    }
    if (!may_wait) {
      has_timed_out_ = false;  // The next writer waits for a timeout of its own.
      return exceeds_quota(tenant_, bytes)
                 ? fail(ErrorKind::no_space, "the namespace {} has used up its quota of {}", tenant_->name(),
                        format_size(tenant_->quota()))
                 : fail(ErrorKind::no_space, "unsent and pinned bytes fill the cache. Raise --cache-size");
    }
    may_wait = SteadyClock::now() < deadline && wait_for_uploads();
    if (cancel()) {
      return cancelled();
    }
    journal_.collect_garbage();
  }
}

bool Backpressure::has_headroom(std::uint64_t bytes) {
  const auto lacks_headroom = [&](std::uint64_t staged, std::uint64_t capacity) {
    // At most half is headroom, so that there are always enough unsent bytes to keep the uploads busy.
    if (staged <= capacity / 2) {
      return false;
    }
    const std::uint64_t for_new_writers = std::min(capacity / kNewWritersShare, kMaxNewWritersBytes);
    const StateLock lock(mutex_);
    return staged + for_new_writers + (overlay_.write_handles() * DiskSpace::cost_of(bytes)) > capacity;
  };
  return !is_staging_tight(disk_cache_, counters_.staged_bytes, tenant_, lacks_headroom);
}

bool Backpressure::wait_for_uploads() {
  const StateLock lock(mutex_);
  const bool is_uploading = queue_.can_progress(queue_.has_backoffs() ? UINT64_MAX : queue_.hurry(false)) ||
                            parts_.spill_open_files() || counters_.active_uploads > 0;
  if (is_uploading) {
    mutex_.wait_for_progress(kSpacePoll);
  }
  return is_uploading;
}

}  // namespace feedline::writing
