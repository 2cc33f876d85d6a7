#include "app/commands/run_summary.h"

namespace feedline {
namespace {

double seconds_in(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

std::string summary_of_mount(const MountStatus& mount, const ReadStats& reads) {
  const std::string from_peers =
      reads.peer_bytes > 0 ? format_text(" and {} from peers", format_size(reads.peer_bytes)) : "";
  return format_text("feedline: {}: waited {:.1f} s for storage, read {}, fetched {} from the source{}\n",
                     printable(mount.folder), seconds_in(reads.remote_wait), format_size(reads.read_bytes),
                     format_size(reads.fetched_bytes), from_peers);
}

}  // namespace

std::string run_summary(const std::optional<DaemonStatus>& before, const std::optional<DaemonStatus>& after,
                        Duration length) {
  if (!after) {
    return format_text("feedline: the job ran for {:.1f} s. No daemon answers here, so there are no counts\n",
                       seconds_in(length));
  }
  // A new worker counts from zero.
  const bool is_same_worker = before && before->pid == after->pid;
  const DaemonStatus earlier = is_same_worker ? *before : DaemonStatus();
  std::string mounts;
  for (const MountStatus& mount : after->mounts) {
    const auto known = std::ranges::find(earlier.mounts, mount.id, &MountStatus::id);
    const ReadStats reads =
        mount.reads.total.since(known != earlier.mounts.end() ? known->reads.total : ReadStats());
    mounts +=
        reads.read_bytes + reads.fetched_bytes + reads.peer_bytes > 0 ? summary_of_mount(mount, reads) : "";
  }
  const auto growth = [&](std::uint64_t CacheStatus::* counter) {
    return after->cache.*counter - earlier.cache.*counter;
  };
  return format_text(
      "feedline: the job ran for {:.1f} s. {} the daemon served {} at once and {} after a wait, and fetched "
      "{}\n{}",
      seconds_in(length), before && !is_same_worker ? "Since its restart," : "Meanwhile",
      format_size(growth(&CacheStatus::hit_bytes)), format_size(growth(&CacheStatus::miss_bytes)),
      format_size(growth(&CacheStatus::fetched_bytes) + growth(&CacheStatus::peer_bytes)), mounts);
}

}  // namespace feedline
