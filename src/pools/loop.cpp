#include "pools/loop.h"

#include "base/log.h"

namespace feedline::pools {
namespace {

constexpr Duration kPauseAfterFault = 2s;

}  // namespace

Loop::Loop(Api& api, const std::vector<Selection>& watched, Pass pass) {
  for (const Selection& selection : watched) {
    threads_.emplace_back([this, &api, selection](const std::stop_token& stop) {
      const Cancel cancel = [&] { return stop.stop_requested(); };
      const auto wake = [&] {
        const MutexLock lock(mutex_);
        changed_ = true;
        woken_.notify_one();
      };
      while (!cancel()) {
        if (const Result<> ended = api.watch(selection, wake, cancel);
            !ended && sleep_for(kPauseAfterFault, cancel)) {
          log::warning("cannot watch {}: {}", selection.kind.plural, ended.error().message);
        }
      }
    });
  }
  threads_.emplace_back([this, pass = std::move(pass)](const std::stop_token& stop) {
    run(pass, [&] { return stop.stop_requested(); });
  });
}

void Loop::run(const Pass& pass, const Cancel& cancel) {
  while (!cancel()) {
    changed_ = false;
    const Result<Duration> rest = pass(cancel);
    if (!rest && rest.error().kind != ErrorKind::stale && !cancel()) {
      log::warning("{}", rest.error().message);
    }
    const Cancel is_due = cancel_after(rest.value_or(kPauseAfterFault));
    MutexLock lock(mutex_);
    std::ignore =
        wait_for(woken_, lock, [&] { return cancel() || is_due(); }, [&] { return changed_.load(); });
  }
}

}  // namespace feedline::pools
