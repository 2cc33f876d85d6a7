#include "kubernetes/client/reconcile_loop.h"

#include "base/log.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kErrorBackoff = 2s;

}  // namespace

ReconcileLoop::ReconcileLoop(Reconcile reconcile) {
  start(std::move(reconcile));
}

ReconcileLoop::ReconcileLoop(ApiClient& api, const std::vector<ObjectSelector>& selectors,
                             ReconcileWatched reconcile) {
  for (const ObjectSelector& selector : selectors) {
    caches_.emplace_back(api, selector, [this] {
      const MutexLock lock(mutex_);
      changed_ = true;
      woken_.notify_one();
    });
  }
  start([this, reconcile = std::move(reconcile)](const Cancel& cancel) -> Result<Duration> {
    std::vector<ObjectList> watched;
    for (ObjectCache& cache : caches_) {
      watched.push_back(FL_TRY(cache.objects(cancel)));
    }
    return reconcile(watched, cancel);
  });
}

void ReconcileLoop::start(Reconcile reconcile) {
  thread_ = std::jthread([this, reconcile = std::move(reconcile)](const std::stop_token& stop) {
    run(reconcile, [&] { return stop.stop_requested(); });
  });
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
