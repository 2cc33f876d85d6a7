#include "control/diagnosis.h"

#include <array>

namespace feedline {
namespace {

/// A data loader's queue hides waits that take a smaller share of the time than this.
constexpr double kNoticeableWait = 0.1;
constexpr double kSaturated = 0.9;

/// The share of periods with an exhausted CPU quota from which the CPU counts as the limit. Whenever the
/// quota runs out, the whole container stalls for the rest of the period.
constexpr double kMinQuotaExhaustedShare = 0.5;

/// Time spent on the cache's files includes copying and hashing, which is not a wait for the disk. So that
/// time counts only from this share on, and only if it is at least kMinDiskToCpuRatio times the worker's CPU
/// time.
constexpr double kMinDiskTimeShare = 0.5;
constexpr double kMinDiskToCpuRatio = 2;

/// Above this CPU load, time spent on the cache's files may be a wait for a processor. The disk is then
/// blamed only if it is busy too.
constexpr double kBusyCpuShare = 0.5;

double ratio(std::uint64_t part, double whole) {
  return whole > 0 ? static_cast<double>(part) / whole : 0;
}

/// The combined working set of the active mounts, which share the cache. If one mount's source lies within
/// another's, they count once.
std::uint64_t bytes_in_use(const DaemonStatus& status) {
  std::map<std::string, std::uint64_t> sources;
  for (const MountStatus& mount : status.mounts) {
    if (const ReadStats& recent = mount.reads.recent; recent.read_bytes + recent.crowded_bytes > 0) {
      const auto known = std::ranges::find_if(sources, [&](const auto& other) {
        return is_within(mount.source, other.first) || is_within(other.first, mount.source);
      });
      std::uint64_t& bytes = known != sources.end() ? known->second : sources[mount.source];
      bytes = std::max(bytes, mount.reads.working_set_bytes);
    }
  }
  return std::ranges::fold_left(sources, 0UL,
                                [](std::uint64_t sum, const auto& one) { return sum + one.second; });
}

std::optional<Diagnosis> diagnose_cache_size(const DaemonStatus& status) {
  const std::uint64_t needed = bytes_in_use(status);
  const std::uint64_t pooled =
      std::ranges::fold_left(status.cluster.members, 0UL, [](std::uint64_t sum, const MemberStatus& member) {
        return sum + (member.problem.empty() ? member.capacity_bytes : 0);
      });
  const std::uint64_t capacity = std::max(status.cache.capacity_bytes, pooled);
  const bool is_pooled = capacity > status.cache.capacity_bytes;
  if (needed > capacity) {
    return Diagnosis{
        .cause = WaitCause::small_cache,
        .text =
            format_text("The cache is smaller than the dataset, by at least {}: jobs have read {}, and {} {}",
                        format_size(needed - capacity), format_size(needed),
                        is_pooled ? "the members together hold" : "it holds", format_size(capacity)),
        .advice = "Raise --cache-size, add a member, or start the job with `feedline run`",
        .missing_bytes = needed - capacity};
  }
  if (is_pooled) {
    return std::nullopt;  // Another member holds what this one has no room for.
  }
  const std::uint64_t room = status.cache.unpinned_bytes;
  return Diagnosis{
      .cause = WaitCause::small_cache,
      .text = format_text(
          "The cache has no room for more: jobs have read {} so far, and pins and volumes leave {} "
          "of its {}",
          format_size(needed), format_size(room), format_size(capacity)),
      .advice = "Raise --cache-size, free its disk, or drop a pin with `feedline evict`",
      .missing_bytes = needed - std::min(needed, room)};
}

std::optional<Diagnosis> diagnose_source(const MountStatus& mount, const DaemonStatus& status) {
  const ReadStatus& reads = mount.reads;
  if (reads.is_throttled) {
    return Diagnosis{
        .cause = WaitCause::throttled,
        .text = format_text("The source is throttling: it has just refused {}",
                            count_of(reads.recent.throttles, "request")),
        .advice =
            "Preload ahead of the job, or seal the dataset with `feedline volume create`, which takes far "
            "fewer requests"};
  }
  if (reads.in_outage) {
    return Diagnosis{.cause = WaitCause::outage,
                     .text = "The source doesn't answer. Reads go on when it does",
                     .advice = "`feedline doctor SOURCE` names the fault"};
  }
  return reads.recent.crowded_bytes > 0 ? diagnose_cache_size(status) : std::nullopt;
}

std::optional<Diagnosis> diagnose_machine(const MountStatus& mount, const ReadFlow& flow,
                                          const MachineLoad& load) {
  const bool waits = flow.remote_wait >= kNoticeableWait;
  if (load.quota_exhausted >= kMinQuotaExhaustedShare) {
    return Diagnosis{
        .cause = WaitCause::processors,
        .text = format_text(
            "The CPU is the limit: the quota of Feedline's container runs out in {} of its periods",
            as_percent(load.quota_exhausted)),
        .advice = "Raise the container's CPU limit, as with `docker run --cpus` or systemd's CPUQuota"};
  }
  if (load.processors >= kSaturated) {
    return Diagnosis{.cause = WaitCause::processors,
                     .text = format_text(
                         "The CPU is the limit: it is {} busy, of which Feedline takes {:.2f} of a processor",
                         as_percent(load.processors), load.own_processors),
                     .advice = waits ? "Preload ahead of the job, so that it has the processors to itself"
                                     : "Give the job more processors, or decode less: storage keeps up"};
  }
  const double in_files = std::max(flow.disk_wait, waits ? load.storing : 0);
  const bool is_blocked = in_files >= std::max(kMinDiskTimeShare, kMinDiskToCpuRatio * load.own_processors) &&
                          (load.disk >= kMinDiskTimeShare || load.processors < kBusyCpuShare);
  if (is_blocked || ((mount.is_kernels || mount.passthrough) && load.disk >= kSaturated)) {
    return Diagnosis{.cause = WaitCause::disk,
                     .text = format_text("The cache's disk is the limit: it is busy {} of the time",
                                         as_percent(std::max(is_blocked ? in_files : 0, load.disk))),
                     .advice = "Put --cache-dir on a faster disk, or keep other work off this one"};
  }
  return std::nullopt;
}

}  // namespace

ReadFlow read_flow_of(const MountStatus& mount, const MachineLoad& load) {
  const ReadStats& recent = mount.reads.recent;
  const double seconds = to_seconds(load.window);
  const std::uint64_t arrived = recent.fetched_bytes + recent.peer_bytes;
  const std::uint64_t moved = std::max(recent.read_bytes, arrived);
  const auto share_of = [&](Duration wait) {
    return seconds > 0 ? std::min(to_seconds(wait) / seconds, 1.0) : 0;
  };
  return {.bytes_per_second = ratio(recent.read_bytes, seconds),
          .arriving_per_second = ratio(arrived, seconds),
          .from_disk = ratio(moved - arrived, static_cast<double>(moved)),
          .from_peers = ratio(recent.peer_bytes, static_cast<double>(moved)),
          .from_source = ratio(recent.fetched_bytes, static_cast<double>(moved)),
          .remote_wait = share_of(recent.remote_wait),
          .disk_wait = share_of(recent.disk_wait)};
}

Diagnosis diagnose(const MountStatus& mount, const DaemonStatus& status) {
  if (mount.reads.is_denied) {
    return {.cause = WaitCause::denied,
            .text = "The source refused the credentials of the latest request",
            .advice = "Renew them, or grant them the right. `feedline doctor SOURCE` names the fault"};
  }
  const ReadFlow flow = read_flow_of(mount, status.load);
  const bool waits = flow.remote_wait >= kNoticeableWait;
  const std::optional<Diagnosis> found = (waits ? diagnose_source(mount, status) : std::nullopt).or_else([&] {
    return diagnose_machine(mount, flow, status.load);
  });
  if (found) {
    return *found;
  }
  if (waits && flow.from_peers > flow.from_source) {
    return {.cause = WaitCause::peers,
            .text = "Readers wait for other members",
            .advice = "`feedline preload --here` brings the data to this machine ahead of the job"};
  }
  if (waits) {
    return {.cause = WaitCause::source,
            .text = "Readers wait for the source, since what they read is not cached yet",
            .advice = "The next pass is served from the cache. `feedline preload` fetches ahead of the job"};
  }
  if (mount.reads.recent.read_bytes == 0) {
    return {.text = "Storage isn't the cause: nothing is being read, or the kernel serves all of it"};
  }
  return {.text = "Storage isn't the cause: reads are answered at once",
          .advice = "If a GPU waits, look at the job's own loading and decoding"};
}

std::string_view describe_unseen_reads(const MountStatus& mount) {
  if (mount.is_kernels) {
    return "all reads, since the kernel mounts this volume by itself";
  }
  return mount.passthrough
             ? "reads from the kernel's page cache, and those of large files that are whole in the cache"
             : "reads from the kernel's page cache";
}

std::vector<Progress> preloads_of(const MountStatus& mount, const DaemonStatus& status) {
  std::vector<Progress> preloads = status.preloads;
  std::erase_if(preloads, [&](const Progress& preload) {
    return !is_within(preload.source, mount.source) && !is_within(mount.source, preload.source);
  });
  return preloads;
}

std::span<const std::string_view> cause_names() {
  static constexpr auto kCauses = std::to_array<std::string_view>(
      {"none", "throttled", "outage", "small-cache", "cpu", "disk", "peers", "source", "denied"});
  return kCauses;
}

std::string_view name_of(WaitCause cause) {
  return std::to_underlying(cause) < cause_names().size() ? cause_names()[std::to_underlying(cause)]
                                                          : "other";
}

std::string as_percent(double share) {
  return format_text("{:.0f}%", 100 * share);
}

}  // namespace feedline
