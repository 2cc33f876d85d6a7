#include "cluster/preload/preload_jobs.h"

namespace feedline::cluster {
namespace {

/// If the asking member has died, nobody ends a preload. It is closed once it has had no work for this long.
constexpr Duration kIdlePreloadTimeout = 30s;
constexpr Duration kIdlePreloadTick = 1s;

}  // namespace

PreloadJobs::PreloadJobs(ListingPeers& listings, OpenView open_view)
    : listings_(listings),
      open_view_(std::move(open_view)),
      ticker_(kIdlePreloadTick, [this] { close_idle(); }) {}

std::shared_ptr<PreloadJobs::Entry> PreloadJobs::entry_of(std::uint64_t id) {
  const MutexLock lock(mutex_);
  std::shared_ptr<Entry>& entry = entries_[id];
  if (!entry) {
    entry = std::make_shared<Entry>();
  }
  entry->last_used = SteadyClock::now();
  return entry;
}

Result<std::shared_ptr<OpenPreload>> PreloadJobs::open(const PreloadJob& job, const Cancel& cancel) {
  const std::shared_ptr<Entry> entry = entry_of(job.id);
  const std::scoped_lock opening(entry->opening);
  if (!entry->opened || failed_as(*entry->opened, ErrorKind::cancelled)) {
    auto preload = std::make_shared<OpenPreload>(job, listings_);
    const View::Options options{.not_before = WallClock::now() - std::clamp(job.age, Duration(0), kForever),
                                .commit = job.commit,
                                .listing_peers = preload->listings};
    entry->opened = open_view_(job, options, cancel).transform([&](std::shared_ptr<View> view) {
      preload->view = std::move(view);
      return preload;
    });
  }
  return *entry->opened;
}

std::shared_ptr<OpenPreload> PreloadJobs::adopt(const PreloadJob& job, std::shared_ptr<View> view) {
  auto preload = std::make_shared<OpenPreload>(job, listings_);
  preload->view = std::move(view);
  const std::shared_ptr<Entry> entry = entry_of(job.id);
  const std::scoped_lock opening(entry->opening);
  entry->opened = preload;
  return preload;
}

void PreloadJobs::end(std::uint64_t id) {
  MutexLock lock(mutex_);
  const auto ended = entries_.extract(id);
  lock.unlock();
  if (ended) {
    const std::scoped_lock opening(ended.mapped()->opening);
    if (const auto& opened = ended.mapped()->opened; opened && *opened) {
      (**opened)->has_ended = true;
    }
  }
}

void PreloadJobs::close_idle() {
  std::vector<std::shared_ptr<Entry>>
      closed;  // Closing a view takes a moment, so it is done without the lock.
  const Instant now = SteadyClock::now();
  const MutexLock lock(mutex_);
  std::erase_if(entries_, [&](const auto& by_id) {
    Entry& entry = *by_id.second;
    const std::unique_lock opening(entry.opening, std::try_to_lock);
    if (!opening || (entry.opened && *entry.opened && (*entry.opened)->use_count() > 1)) {
      entry.last_used = now;
    }
    return now - entry.last_used.load() > kIdlePreloadTimeout && closed.emplace_back(by_id.second);
  });
}

}  // namespace feedline::cluster
