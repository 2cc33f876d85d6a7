#include "kubernetes/driver/pod_volume_publisher.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/log.h"
#include "base/thread_group.h"
#include "control/daemon_client.h"
#include "control/sync_before_exit.h"
#include "os/mount_table.h"

namespace feedline::kubernetes {
namespace {

/// The kubelet gives up after two minutes, and shows a cause only if it gets an error before that.
constexpr Duration kKubeletCallTimeout = 100s;

/// An upload that ends sooner is not worth an event.
constexpr Duration kUnsentEventDelay = 3s;
constexpr Duration kUnsentPoll = 500ms;

Result<> publish_idle_program(const std::string& folder) {
  constexpr mode_t kEveryoneRuns = 0755;
  const std::string file = format_text("{}/{}", folder, kIdleFile);
  if (::access(file.c_str(), X_OK) == 0) {
    return {};
  }
  FL_TRY(make_private_folder(folder));
  FL_TRY(replace_file(file, FL_TRY(read_file(program_folder() + "/feedline-idle", kGiB)),
                      Durability::process_crash));
  if (::chmod(folder.c_str(), kEveryoneRuns) != 0 || ::chmod(file.c_str(), kEveryoneRuns) != 0) {
    return fail_errno("cannot make {} runnable", file);
  }
  return {};
}

}  // namespace

Result<> PodVolumePublisher::publish(const csi::PublishRequest& request, const Cancel& cancel) {
  if (request.attributes.contains(kIdleAttribute)) {
    return publish_idle_program(request.folder);
  }
  VolumeSpec spec = FL_TRY(parse_attributes(request));
  Target& source = spec.mount.source;
  FL_TRY(tenants_.check(spec.tenant.name_space, source.address, source.store));
  source.caller = FL_TRY(tenants_.caller_for(spec.tenant));
  set_storage_options(source.caller.environment, spec.storage);
  if (spec.size && spec.mount.writes != WriteMode::none) {
    spec.mount.size_limit_file = FL_TRY(write_size_limit(spec));
  }
  const std::vector<MountStatus> mounts = FL_TRY(daemon_status(home_, cancel)).mounts;
  const auto existing = std::ranges::find(mounts, request.folder, &MountStatus::folder);
  FL_TRY(records_.record_publish(spec.mount, spec.pod, existing != mounts.end()));
  // Compare the prefix, since the source of a mounted volume:// ends with its version number.
  if (existing != mounts.end() &&
      (!existing->source.starts_with(source.address.text()) || existing->writes != spec.mount.writes)) {
    return fail(ErrorKind::exists, "{} is mounted there already, {}", existing->source,
                name_of(existing->writes));
  }
  if (spec.preload == PreloadMode::awaited) {
    preloads_.keep(spec.mount, spec.pod.uid);
  }
  FL_TRY(existing == mounts.end() ? mount(spec, cancel) : Result<>());
  if (!spec.node_label.empty()) {
    labels_.add(spec.node_label, source);
  }
  return {};
}

/// A claim's attribute has its first size. Its PersistentVolume, whose name is in the folder's path, has the
/// size that it has been expanded to.
Result<std::string> PodVolumePublisher::write_size_limit(const VolumeSpec& spec) {
  std::uint64_t bytes = spec.size.value_or(0);
  if (spec.is_persistent) {
    const std::string name = std::filesystem::path(spec.mount.folder).parent_path().filename();
    const Json volume = FL_TRY(api_.get(kPersistentVolumes, "", name));
    bytes = std::max(
        bytes, static_cast<std::uint64_t>(std::min(
                   parse_quantity(at(volume, "spec", "capacity", "storage")).value_or(0), kLargestSize)));
  }
  return tenants_.write_file(spec.tenant, "size " + spec.mount.folder, std::to_string(bytes));
}

/// An awaited preload runs before mounting. An existing mount then implies a finished preload, and a volume
/// can be mounted through EROFS.
Result<> PodVolumePublisher::mount(const VolumeSpec& spec, const Cancel& cancel) {
  const Mount& mount = spec.mount;
  if (spec.preload == PreloadMode::awaited) {
    const Cancel is_late = cancel_after(kKubeletCallTimeout);
    const Result<> fetched = preloads_.await(mount.folder, [&] { return cancel() || is_late(); });
    if (failed_as(fetched, ErrorKind::cancelled)) {
      return fail(ErrorKind::unavailable, "{} is still being preloaded", mount.source.address.text());
    }
    FL_TRY(fetched);
  }
  FL_TRY(run_command(mount, cancel));
  if (const Result<> blocked = mount.writes == WriteMode::back ? blocker_.add() : Result<>(); !blocked) {
    std::ignore = run_command(Unmount{mount.folder}, cancel);
    return blocked;
  }
  if (spec.preload == PreloadMode::detached) {
    // Readers fetch whatever it misses.
    std::ignore = run_command(StartPreload{.target = mount.source, .detach = true, .here = true}, cancel);
  }
  return {};
}

Result<> PodVolumePublisher::unpublish(const std::string& folder, const Cancel& cancel) {
  preloads_.end(folder);
  const PublishRecord record = records_.find(folder);
  FL_TRY(record.is_writable ? unmount_and_send(folder, record.pod, cancel)
                            : unmount(folder, record.pod, cancel));
  if (!mounted_on(folder)) {
    ::unlink(format_text("{}/{}", folder, kIdleFile).c_str());
  }
  if (::rmdir(folder.c_str()) != 0 && errno != ENOENT) {
    return fail_errno("cannot remove {}", folder);
  }
  return {};
}

Result<> PodVolumePublisher::unmount(const std::string& folder, const PodName& pod, const Cancel& cancel) {
  const Result<Done> unmounted = expect<Done>(send_to_daemon(home_, Unmount{folder}, cancel));
  if (!unmounted) {
    return unmounted.error().kind == ErrorKind::not_found ? Result<>() : std::unexpected(unmounted.error());
  }
  warn_of_unsent(pod, unmounted->summary);  // The summary also reports conflicts, each only once.
  return {};
}

Result<> PodVolumePublisher::unmount_and_send(const std::string& folder, const PodName& pod,
                                              const Cancel& cancel) {
  const Cancel cancel_or_timeout = [&, is_late = cancel_after(kKubeletCallTimeout)] {
    return cancel() || is_late();
  };
  std::string reported;
  const PeriodicTask reporter(kUnsentEventDelay, [&] {
    const std::string unsent = unsent_of(folder, cancel_or_timeout).value_or(reported);
    warn_of_unsent(pod, std::exchange(reported, unsent) == unsent ? "" : unsent);
  });
  // The daemon uploads for as long as the bucket accepts writes. It unmounts after that, or when this call
  // disconnects.
  FL_TRY(unmount(folder, pod, cancel_or_timeout));
  for (;;) {
    const std::string unsent = FL_TRY(unsent_of(folder, cancel));
    if (unsent.empty()) {
      return {};
    }
    if (!sleep_for(kUnsentPoll, cancel_or_timeout)) {
      return fail(ErrorKind::unavailable, "{}", unsent);
    }
  }
}

Result<std::string> PodVolumePublisher::unsent_of(const std::string& folder, const Cancel& cancel) const {
  const DaemonStatus status = FL_TRY(daemon_status(home_, cancel));
  if (!status.problem.empty()) {
    return fail(ErrorKind::unavailable, "cannot tell whether all is sent: {}", status.problem);
  }
  const auto found = std::ranges::find_if(status.workspaces, [&](const WorkspaceStatus& workspace) {
    return workspace.folder == folder && has_unsent(workspace.uploads);
  });
  return found == status.workspaces.end() ? "" : describe_unsent(*found);
}

/// The kubelet creates no event for a failure to unmount, so the driver does.
void PodVolumePublisher::warn_of_unsent(const PodName& pod, const std::string& message) {
  if (!pod.name.empty() && !message.empty()) {
    api_.post_warning({{"metadata", {{"namespace", pod.name_space}, {"name", pod.name}, {"uid", pod.uid}}}},
                      {{"apiVersion", "v1"}, {"kind", "Pod"}}, kUnsentWritesReason, message);
  }
}

Result<> PodVolumePublisher::run_command(const Message& command, const Cancel& cancel) const {
  return expect<Done>(send_to_daemon(home_, command, cancel)).transform([](const Done&) {});
}

}  // namespace feedline::kubernetes
