#include "prefetch/prefetch_runner.h"

namespace feedline {
namespace {

/// A loader reads in bursts, one for each step of training. A prefetch pauses between the bursts, and ends
/// when they stop.
constexpr Duration kPauseAfterIdle = 1s;
constexpr Duration kEndAfterIdle = 30s;
constexpr Duration kPausePoll = 10ms;

/// If readers still miss right after a prefetch has ended, another prefetch would not help them. So the next
/// one waits for a cool-down, which is a multiple of the last one's duration.
constexpr Duration kMinCoolDown = 5s;
constexpr int kCoolDownFactor = 4;

}  // namespace

void PrefetchRunner::start(const std::shared_ptr<ReaderActivity>& readers, Prefetch prefetch) {
  Instant next_prefetch = readers->next_prefetch_;
  if (clock_.now() < next_prefetch) {
    return;
  }
  if (++running_ > fetcher_.resources().limits.max_prefetches ||
      !readers->next_prefetch_.compare_exchange_strong(next_prefetch, Instant::max())) {
    --running_;
    return;
  }
  const auto end = [this, readers](Duration cool_down) {
    readers->next_prefetch_ = clock_.now() + cool_down;
    --running_;
  };
  const bool spawned = threads_.spawn([this, readers, end, prefetch = std::move(prefetch)] {
    const Instant start = clock_.now();
    BulkFetch bulk_fetch(fetcher_, scheduler_,
                         {.fetch_options = {.admission = {.protected_prefix = prefetch.protected_prefix},
                                            .is_for_reader = true,
                                            .is_read_soon = prefetch.is_read_soon,
                                            .stays_at_owner = prefetch.stays_at_owner}});
    const Cancel ended = [&] {
      return readers->idle_for() > kEndAfterIdle || bulk_fetch.is_full() || scheduler_.stopping()();
    };
    const auto may_continue = [&] {
      while ((readers->idle_for() > kPauseAfterIdle || prefetch.is_ahead()) && sleep_for(kPausePoll, ended)) {
      }
      return !ended();
    };
    // A reader that needs the same bytes will meet the same error, and report it.
    std::ignore = prefetch.task(bulk_fetch, may_continue);
    bulk_fetch.wait();
    const Duration took = clock_.now() - start;
    end(readers->idle_for() > kEndAfterIdle
            ? 0s
            : std::clamp(kCoolDownFactor * took, kMinCoolDown, 2 * kEndAfterIdle));
  });
  if (!spawned) {
    end(kMinCoolDown);
  }
}

}  // namespace feedline
