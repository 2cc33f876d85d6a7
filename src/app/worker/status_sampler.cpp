#include "app/worker/status_sampler.h"

namespace feedline {
namespace {

/// Long enough to span a loader's bursts, and short enough to follow a job from one phase to the next.
constexpr std::size_t kWindowSamples = 5;
constexpr Duration kSampleInterval = 1s;

/// The CPU quota period of Docker, Kubernetes and systemd. The kernel doesn't count a period in which nothing
/// runs.
constexpr Duration kQuotaPeriod = 100ms;

}  // namespace

StatusSampler::StatusSampler(std::string cache_folder, CacheCounters& counters, MeterSet& meter_set)
    : cache_folder_(std::move(cache_folder)),
      counters_(counters),
      meter_set_(meter_set),
      samples_{take_sample()},
      ticker_(kSampleInterval, [this] { tick(); }) {}

std::shared_ptr<Meter> StatusSampler::meter_for(std::uint64_t mount_id) {
  const MutexLock lock(mutex_);
  std::shared_ptr<Meter> meter = meters_[mount_id].lock();
  if (!meter) {
    meters_[mount_id] = meter = std::make_shared<Meter>();
    for (Sample& sample : samples_) {
      sample.mounts.erase(mount_id);
    }
  }
  return meter;
}

void StatusSampler::fill_status(DaemonStatus& status) {
  const MutexLock lock(mutex_);
  const Sample now = take_sample();
  Sample& before = samples_.front();
  const auto share_of = [&](Duration part) { return to_seconds(part) / to_seconds(now.time - before.time); };
  const auto ticks = [&](std::uint64_t MachineTimes::* kind) {
    return static_cast<double>(now.machine.*kind) - static_cast<double>(before.machine.*kind);
  };
  const double periods = std::max(ticks(&MachineTimes::quota_periods), 1 / share_of(kQuotaPeriod));
  status.load = {
      .window = now.time - before.time,
      .processors = std::clamp(
          ticks(&MachineTimes::busy_ticks) / std::max(ticks(&MachineTimes::all_ticks), 1.0), 0.0, 1.0),
      .quota_exhausted = std::clamp(ticks(&MachineTimes::exhausted_periods) / periods, 0.0, 1.0),
      .own_processors = share_of(now.machine.own_processor_time - before.machine.own_processor_time),
      .disk = std::clamp(share_of(now.machine.disk_busy - before.machine.disk_busy), 0.0, 1.0),
      .storing = share_of(now.storing - before.storing)};
  for (const auto& [id, state] : now.mounts) {
    const auto known = std::ranges::find(status.mounts, id, &MountStatus::id);
    MountStatus& mount =
        known != status.mounts.end() ? *known : status.mounts.emplace_back(MountStatus{.id = id});
    const std::shared_ptr<Meter> meter = meters_[id].lock();
    mount.reads = {.total = state.total,
                   .recent = state.total.since(before.mounts[id].total),
                   .working_set_bytes = meter ? meter->working_set.bytes() : 0,
                   .is_throttled = state.is_throttled,
                   .in_outage = state.in_outage,
                   .is_denied = state.is_denied};
  }
}

StatusSampler::Sample StatusSampler::take_sample() {
  Sample sample{.time = SteadyClock::now(),
                .machine = read_machine_times(cache_folder_),
                .storing = counters_.disk_write_time.elapsed()};
  for (const auto& [id, weak_meter] : meters_) {
    if (const std::shared_ptr<Meter> meter = weak_meter.lock()) {
      sample.mounts[id] = meter_set_.status_of(*meter);
    }
  }
  return sample;
}

void StatusSampler::tick() {
  const MutexLock lock(mutex_);
  std::erase_if(meters_, [](const auto& entry) { return entry.second.expired(); });
  samples_.push_back(take_sample());
  if (samples_.size() > kWindowSamples) {
    samples_.pop_front();
  }
}

}  // namespace feedline
