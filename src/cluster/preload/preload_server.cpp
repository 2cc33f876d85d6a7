#include "cluster/preload/preload_server.h"

#include "base/log.h"

namespace feedline::cluster {
namespace {

constexpr Duration kReportInterval = 200ms;

/// With more parts, each reports less often, so that the asking member gets no more reports in all.
constexpr std::size_t kPartsAtFullRate = 128;

/// Runs `work`, which returns whether there was room, and reports its progress meanwhile.
Result<> report_during(const std::function<Result<bool>()>& work,
                       const std::function<PreloadProgress()>& progress, Duration interval,
                       PeerResponseWriter& writer) {
  std::optional<PeriodicTask> reporter;
  reporter.emplace(interval,
                   [&] { std::ignore = writer.cancel()() || writer.send(PreloadReport{progress()}); });
  const Result<bool> has_room = work();
  reporter.reset();
  return writer.send(
      PreloadReport{.progress = progress(), .is_done = has_room.has_value(), .is_full = has_room == false});
}

}  // namespace

PreloadRoom room_for_preload(View& view) {
  const DiskCache::Totals totals = view.cache().disk_cache().totals_beneath(view.origin(), view.root());
  return {.has_cached = totals.used > 0, .room_for_pins = view.cache().room_for_pins() + totals.pinned};
}

Result<> PreloadServer::handle(const PreparePreload& request, PeerResponseWriter& writer) {
  const Result<std::shared_ptr<OpenPreload>> preload = jobs_.open(request.job, writer.cancel());
  if (!preload) {
    log::warning("other members fetch this one's share of {}: {}", request.job.name, preload.error().message);
    return writer.send(Refusal());
  }
  return writer.send(room_for_preload(*(*preload)->view));
}

Result<> PreloadServer::handle(const PreloadPart& request, PeerResponseWriter& writer) {
  const Result<std::shared_ptr<OpenPreload>> preload = jobs_.open(request.job, writer.cancel());
  if (!preload) {
    return writer.send(Refusal());
  }
  PartRunner runner(members_, *preload, request);
  const auto run = [&] {
    MutexLock lock(mutex_);
    const auto running = running_.insert(running_.end(), &runner);
    lock.unlock();
    const Result<bool> has_room = runner.run(request.only_counts ? writer.cancel() : never_cancel);
    if (!has_room && has_room.error().kind != ErrorKind::cancelled) {
      log::warning("cannot preload a part of {}: {}", request.job.name, has_room.error().message);
    }
    lock.lock();
    running_.erase(running);
    return has_room;
  };
  const auto slowdown = static_cast<int>(1 + (request.job.parts / kPartsAtFullRate));
  return report_during(run, [&] { return runner.progress(); }, slowdown * kReportInterval, writer);
}

Result<> PreloadServer::handle(const PreloadShare& request, PeerResponseWriter& writer) {
  const Result<std::shared_ptr<OpenPreload>> preload = jobs_.open(request.job, writer.cancel());
  if (!preload) {
    return writer.send(Refusal());
  }
  ProgressCounter counter;
  const auto run = [&] {
    return fetch_share(**preload, request, std::bind_front(&ProgressCounter::add_done, &counter),
                       writer.cancel());
  };
  return report_during(run, [&] { return counter.progress(); }, kReportInterval, writer);
}

Result<> PreloadServer::handle(const EndPreload& request, PeerResponseWriter& writer) {
  jobs_.end(request.id);
  return writer.send(Ack());
}

std::vector<std::pair<std::string, PreloadProgress>> PreloadServer::running_parts() {
  std::vector<std::pair<std::string, PreloadProgress>> parts;
  const MutexLock lock(mutex_);
  for (const PartRunner* runner : running_) {
    parts.emplace_back(runner->name(), runner->progress());
  }
  return parts;
}

}  // namespace feedline::cluster
