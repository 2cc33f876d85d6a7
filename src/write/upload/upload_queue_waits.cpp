// The part of UploadQueue that makes a request wait until its changes are as safe as the mount promises.

#include "write/upload/upload_queue.h"

namespace feedline::writing {

Result<> UploadQueue::save(const Changes& changes) {
  return options_.write_back ? journal_.save()
                             : as_waiter(changes, [&] FL_REQUIRES(kStateLock) { return journal_.save(); });
}

Result<> UploadQueue::acknowledge(const Changes& changes, const Cancel& cancel) {
  FL_TRY(save(changes));
  if (peers_ != nullptr) {
    const auto publish = [&] { peers_->publish(cancel); };
    std::ignore = as_waiter(options_.write_back ? Changes() : changes, [&] FL_REQUIRES(kStateLock) {
      mutex_.unlocked(publish);
      return Result<>();
    });
  }
  if (options_.write_back || changes.empty()) {
    return options_.write_back ? journal_.sync(cancel) : Result<>();
  }
  return as_waiter(changes, [&] FL_REQUIRES(kStateLock) -> Result<> {
    // A single change is durable by being in the source. Several must not be left half done by a power cut.
    FL_TRY(changes.size() > 1 ? journal_.sync(cancel) : Result<>());
    FL_TRY(await_upload(changes, cancel));
    // Otherwise the next worker would send the changes again, after the request has returned.
    std::ignore = journal_.save();
    return {};
  });
}

Result<> UploadQueue::as_waiter(const Changes& changes, const std::function<Result<>()>& wait) {
  std::ranges::for_each(changes, [](const ChangePtr& change) { ++edit(*change).waiters; });
  Result<> outcome = wait();
  std::ranges::for_each(changes, [](const ChangePtr& change) { --edit(*change).waiters; });
  return outcome;
}

Result<> UploadQueue::await_upload(const Changes& changes, const Cancel& cancel) {
  hurry(false);
  auto next = changes.begin();
  std::optional<Error> failure;
  const bool has_waited = mutex_.wait_for_progress(cancel, [&] FL_REQUIRES(kStateLock) {
    next = std::ranges::find_if_not(next, changes.end(), &Change::has_ended);
    failure = next == changes.end() ? std::nullopt : failure_holding_up(**next);
    return next == changes.end() || failure;
  });
  if (failure) {
    std::ranges::for_each(changes, [](const ChangePtr& change) { edit(*change).is_suspended = true; });
    if (!mutex_.wait_for_progress(cancel,
                                  [&] { return std::ranges::none_of(changes, &Change::is_running); })) {
      std::ranges::for_each(changes,
                            [&](const ChangePtr& change) FL_REQUIRES(kStateLock) { resume(*change); });
      return cancelled();
    }
  }
  Result<> outcome = has_waited ? Result<>() : cancelled();
  for (const ChangePtr& change : changes) {
    if (failure && !change->has_ended()) {
      give_up(*change, *failure);
    }
    outcome = outcome ? change->outcome : outcome;
  }
  return outcome;
}

Result<> UploadQueue::await_if_possible(const ChangePtr& change, const std::function<Result<>()>& prepare,
                                        const Cancel& cancel) {
  return as_waiter({change}, [&] FL_REQUIRES(kStateLock) -> Result<> {
    FL_TRY(prepare());
    FL_TRY(acknowledge({}, never_cancel));
    hurry(false);
    std::ignore = mutex_.wait_for_progress(
        cancel, [&] FL_REQUIRES(kStateLock) { return change->has_ended() || failure_holding_up(*change); });
    return change->outcome;
  });
}

Result<> UploadQueue::acknowledge_all(const Cancel& cancel) {
  FL_TRY(acknowledge({}, cancel));
  if (options_.write_back) {
    return {};
  }
  const std::uint64_t last = hurry(true);
  if (!wait_until_stalled(last, cancel)) {
    return cancelled();
  }
  const bool has_failed = has_backoffs() && *backing_off_.begin() <= last;
  return has_failed ? std::unexpected(*changes_.at(*backing_off_.begin())->failure) : Result<>();
}

bool UploadQueue::wait_until_stalled(std::uint64_t serial, const Cancel& cancel) {
  return mutex_.wait_for_progress(cancel, [&] FL_REQUIRES(kStateLock) { return !can_progress(serial); });
}

}  // namespace feedline::writing
