#include "kubernetes/client/reconcile_loop.h"

#include "base/log.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kErrorBackoff = 2s;

}  // namespace

ReconcileLoop::ReconcileLoop(Reconcile reconcile) {
  threads_.emplace_back([this, reconcile = std::move(reconcile)](const std::stop_token& stop) {
    run(reconcile, [&] { return stop.stop_requested(); });
  });
}

ReconcileLoop::ReconcileLoop(ApiClient& api, const std::vector<ObjectSelector>& watched, Reconcile reconcile)
    : ReconcileLoop(std::move(reconcile)) {
  for (const ObjectSelector& selector : watched) {
    threads_.emplace_back([this, &api, selector](const std::stop_token& stop) {
      const Cancel cancel = [&] { return stop.stop_requested(); };
      const auto wake = [&] {
        const MutexLock lock(mutex_);
        changed_ = true;
        woken_.notify_one();
      };
      while (!cancel()) {
        if (const Result<> ended = api.watch(selector, wake, cancel);
            !ended && sleep_for(kErrorBackoff, cancel)) {
          log::warning("cannot watch {}: {}", selector.type.plural, ended.error().message);
        }
      }
    });
  }
}

void ReconcileLoop::run(const Reconcile& reconcile, const Cancel& cancel) {
  while (!cancel()) {
    changed_ = false;
    const Result<Duration> delay = reconcile(cancel);
    if (!delay && delay.error().kind != ErrorKind::stale && !cancel()) {
      log::warning("{}", delay.error().message);
    }
    const Cancel is_due = cancel_after(delay.value_or(kErrorBackoff));
    MutexLock lock(mutex_);
    std::ignore =
        wait_for(woken_, lock, [&] { return cancel() || is_due(); }, [&] { return changed_.load(); });
  }
}

}  // namespace feedline::kubernetes
