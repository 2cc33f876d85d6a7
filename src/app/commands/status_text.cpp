#include "app/commands/status_text.h"

#include "app/commands/text_output.h"
#include "control/diagnosis.h"

namespace feedline {
namespace {

/// In a large cluster, the figures of other members take a while to arrive.
constexpr double kOldHealthSeconds = 10;

/// Escapes control characters, so that a name can't move the terminal's cursor.
std::string terminal_safe(const std::string& name) {
  return std::ranges::any_of(name, [](unsigned char byte) { return std::iscntrl(byte) != 0; })
             ? printable(name)
             : name;
}

std::string format_rate(double bytes_per_second) {
  return format_size(static_cast<std::uint64_t>(bytes_per_second)) + "/s";
}

std::string cluster_lines(const ClusterStatus& cluster) {
  std::string text = cluster.problem.empty() ? "" : format_text("Cluster  {}\n", cluster.problem);
  for (const MemberStatus& member : cluster.members) {
    const std::string state =
        member.problem.empty()
            ? format_text("{} of {} used. {} from disk, {} from peers, {} from the source, {} to peers",
                          format_size(member.used_bytes), format_size(member.capacity_bytes),
                          format_size(member.hit_bytes), format_size(member.peer_bytes),
                          format_size(member.fetched_bytes), format_size(member.shared_bytes))
            : "down: " + member.problem;
    const bool is_old = member.problem.empty() && member.age_seconds > kOldHealthSeconds;
    text += format_text("Member   {}{}{}: {}{}\n", member.address,
                        member.zone.empty() ? "" : " in " + terminal_safe(member.zone),
                        member.self ? " (this one)" : "", state,
                        is_old ? format_text(" ({:.0f} s ago)", *member.age_seconds) : "");
  }
  return text;
}

std::string disk_lines(const CacheStatus& cache) {
  std::string text;
  for (const CacheDiskStatus& disk : cache.disks) {
    if (cache.disks.size() > 1 || !disk.problem.empty()) {
      text += format_text("Disk     {} in {}{}{}\n", format_size(disk.used_bytes), terminal_safe(disk.folder),
                          disk.folder == cache.folder ? " (main)" : "",
                          disk.problem.empty() ? "" : ", takes no more: " + terminal_safe(disk.problem));
    }
  }
  for (const std::string& notice : cache.notices) {
    text += format_text("Notice   {}\n", terminal_safe(notice));
  }
  return text;
}

std::string worker_lines(const DaemonStatus& status) {
  if (!status.problem.empty()) {
    return format_text("Worker   none: {}\n", status.problem);
  }
  const CacheStatus& cache = status.cache;
  return format_text("Worker   pid {}, {}\n", status.pid, count_of(status.restarts, "restart")) +
         format_text("Machine  CPU {} busy, the cache's disk {} busy\n", as_percent(status.load.processors),
                     as_percent(status.load.disk)) +
         format_text("Cache    {} of {} in {}, {} pinned\n", format_size(cache.used_bytes),
                     format_size(cache.capacity_bytes),
                     cache.disks.size() > 1 ? count_of(cache.disks.size(), "folder") : cache.folder,
                     format_size(cache.pinned_bytes)) +
         disk_lines(cache) +
         format_text("Reads    {} from the cache, {} after a wait, {} fetched\n",
                     format_size(cache.hit_bytes), format_size(cache.miss_bytes),
                     format_size(cache.fetched_bytes));
}

std::string work_lines(const DaemonStatus& status) {
  std::string text;
  if (status.uploads.files > 0) {
    text += format_text("Unsent   {}, {}\n", count_of(status.uploads.files, "file"),
                        format_size(status.uploads.bytes));
  }
  for (const UploadFailure& failure : status.uploads.failed) {
    text += format_text("Failed   {}: {}\n", printable(failure.path), failure.cause);
  }
  if (!status.uploads.failed.empty()) {
    text += "         `feedline unsent` shows what waits for that, and can retry or discard it\n";
  }
  for (const std::string& notice : status.uploads.notices) {
    text += format_text("Notice   {}\n", notice);
  }
  for (const Progress& preload : status.preloads) {
    text += format_text("Preload  {}: {}\n", terminal_safe(preload.source), trim(progress_as_text(preload)));
  }
  return text;
}

std::string reads_lines(const MountStatus& mount, const MachineLoad& load) {
  const ReadFlow flow = read_flow_of(mount, load);
  const ReadStats& total = mount.reads.total;
  return format_text("  Rate     {}: {} from disk, {} from peers, {} from the source. {} in all\n",
                     format_rate(flow.bytes_per_second), as_percent(flow.from_disk),
                     as_percent(flow.from_peers), as_percent(flow.from_source),
                     format_size(total.read_bytes)) +
         format_text(
             "  Waits    {} of the time for the source or peers, {} for the cache. {:.1f} s and {:.1f} s in "
             "all\n",
             as_percent(flow.remote_wait), as_percent(flow.disk_wait), to_seconds(total.remote_wait),
             to_seconds(total.disk_wait));
}

std::string mount_lines(const MountStatus& mount, const DaemonStatus& status) {
  std::string text = format_text("\nMount    {} on {} ({}, {}, ttl {}{})\n", terminal_safe(mount.source),
                                 terminal_safe(mount.folder), name_of(mount.writes),
                                 mount.is_kernels ? "EROFS" : name_of(mount.profile),
                                 format_duration(mount.ttl), mount.passthrough ? ", passthrough" : "");
  if (mount.diagnosis.text.empty()) {
    return text;
  }
  text += mount.is_kernels ? "" : reads_lines(mount, status.load);
  text += format_text("  Unseen   {}\n", describe_unseen_reads(mount));
  if (mount.writes != WriteMode::none) {
    text += format_text("  Uploads  {} to send, {}, {} failed\n", count_of(mount.uploads.files, "file"),
                        format_size(mount.uploads.bytes), mount.uploads.failed.size());
  }
  for (const Progress& preload : preloads_of(mount, status)) {
    text += format_text("  Preload  {}\n", trim(progress_as_text(preload)));
  }
  text += format_text("  Why      {}\n", mount.diagnosis.text);
  return text +
         (mount.diagnosis.advice.empty() ? "" : format_text("  Try      {}\n", mount.diagnosis.advice));
}

}  // namespace

std::string status_as_text(const DaemonStatus& status) {
  std::string text = worker_lines(status) +
                     format_text("S3       {}\nFlight   {}\n", status.endpoint, status.flight) +
                     cluster_lines(status.cluster) + work_lines(status);
  for (const MountStatus& mount : status.mounts) {
    text += mount_lines(mount, status);
  }
  return text;
}

}  // namespace feedline
