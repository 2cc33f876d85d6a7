#include "app/supervisor/daemon_mounts.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "base/log.h"
#include "frontends/erofs/erofs_mount.h"
#include "os/mount_table.h"

namespace feedline {
namespace {

std::vector<std::string> own_folders_of(const DaemonHome& home, const Settings& settings) {
  std::vector<std::string> folders = {home.state};
  folders.append_range(settings.cache_dirs);
  return folders;
}

}  // namespace

DaemonMounts::DaemonMounts(const DaemonHome& home, const Settings& settings,
                           std::vector<InheritedMount> inherited)
    : own_folders_(own_folders_of(home, settings)),
      snapshots_(settings.cache_dir + "/snapshots"),
      expire_only_(settings.expire_only),
      erofs_(home.state + "/kernel-mounts", settings.file_mounts) {
  for (InheritedMount& mount : inherited) {
    const std::string folder = mount.attach.mount.folder;
    if (const Result<> adopted = adopt(std::move(mount)); !adopted) {
      log::error("cannot take {} over: {}", printable(folder), adopted.error().message);
    }
  }
}

Result<> DaemonMounts::adopt(InheritedMount inherited) {
  const MutexLock changing(change_mutex_);
  const auto mounted = std::make_shared<FuseMount>();
  mounted->connection =
      FL_TRY(fuse::KernelConnection::adopt(std::move(inherited.descriptors), inherited.attach.init));
  mounted->attach = std::move(inherited.attach);
  const Mount& mount = mounted->attach.mount;
  if (!expire_only_) {
    mounted->connection->hide_expire_only();
  }
  if (mount.volume) {
    mounted->index = open_file(mount.volume->files.index, O_RDONLY).value_or(Fd());
  }
  mounted->is_mounted = mounted_on(mount.folder).has_value();
  last_id_ = std::max(last_id_, mounted->attach.id);
  const MutexLock lock(mutex_);
  for (const Handle& earlier : mounts_) {
    earlier->is_mounted = earlier->is_mounted && earlier->attach.mount.folder != mount.folder;
  }
  mounts_.push_back(mounted);
  return {};
}

Result<> DaemonMounts::check(const Mount& mount) {
  reap();
  const std::string& folder = mount.folder;
  if (fuse_mounts().size() >= kMaxMounts) {
    return fail(ErrorKind::too_large, "one daemon has at most {} mounts. Unmount another", kMaxMounts);
  }
  for (const std::string& own : own_folders_) {
    if (folder == "/" || is_within(own, folder)) {
      return fail(ErrorKind::failed, "that would hide Feedline's own folder {}. Choose another", own);
    }
  }
  FL_TRY(check_no_overlap(mount.source.address, folder));
  FL_TRY(mount.source.address.is_volume() ? Fd() : fuse::open_device());
  FL_TRY(fuse::clear_mount_point(folder));
  std::error_code ignored;
  if (const auto status = std::filesystem::status(folder, ignored); exists(status) && !is_directory(status)) {
    return fail(ErrorKind::failed, "it is not a folder. Choose another");
  }
  return {};
}

Result<DaemonMounts::Handle> DaemonMounts::add(const Mount& mount) {
  const MutexLock changing(change_mutex_);
  FL_TRY(check(mount));
  const auto mounted = std::make_shared<FuseMount>();
  std::error_code error;
  mounted->made_folder = std::filesystem::create_directories(mount.folder, error);
  if (error) {
    return fail_system(error.value(), "the folder cannot be made");
  }
  if (try_erofs_mount(mount)) {
    return nullptr;
  }
  if (mount.volume) {
    mounted->index = open_file(mount.volume->files.index, O_RDONLY).value_or(Fd());
  }
  Result<Fd> device =
      fuse::mount(mount.folder, mount.source.address.text(),
                  {.allow_other = mount.allow_other,
                   .writable = mount.writes != WriteMode::none || mount.source.address.is_whole_hub(),
                   .ignore_modes = mount.ignore_modes});
  const bool in_place = device.has_value();
  auto connection = std::move(device).and_then(fuse::KernelConnection::open);
  if (!connection) {
    if (in_place) {
      std::ignore = fuse::unmount(mount.folder, fuse::WhenBusy::detach);
    }
    if (mounted->made_folder) {
      ::rmdir(mount.folder.c_str());
    }
    return std::unexpected(connection.error());
  }
  mounted->connection = *std::move(connection);
  if (!expire_only_) {
    mounted->connection->hide_expire_only();
  }
  mounted->attach = {.id = ++last_id_, .mount = mount, .init = mounted->connection->init()};
  const MutexLock lock(mutex_);
  return mounts_.emplace_back(mounted);
}

bool DaemonMounts::try_erofs_mount(const Mount& mount) {
  if (!mount.volume || !mount.volume->is_here || ::geteuid() != 0) {
    return false;
  }
  // The kernel would enforce the modes.
  const Result<> mounted =
      mount.ignore_modes && mount.volume->has_private_files
          ? fail(ErrorKind::denied, "not every user may read its files. Run `chmod -R a+rX` before sealing")
          : erofs_.add(mount);
  if (!mounted) {
    log::warning("{} is served through FUSE: {}", mount.source.address.text(), mounted.error().message);
  }
  return mounted.has_value();
}

void DaemonMounts::roll_back(const Handle& mounted) {
  const MutexLock changing(change_mutex_);
  std::ignore = unmount(*mounted, fuse::WhenBusy::detach);
  if (mounted->made_folder) {
    ::rmdir(mounted->attach.mount.folder.c_str());
  }
  const MutexLock lock(mutex_);
  std::erase(mounts_, mounted);
}

Result<> DaemonMounts::remove(const std::string& folder) {
  const MutexLock changing(change_mutex_);
  const Handle mounted = mount_containing(folder);
  if (mounted && mounted->attach.mount.folder == folder) {
    return unmount(*mounted, fuse::WhenBusy::refuse);
  }
  if (std::ranges::contains(erofs_.all(), folder, &Mount::folder)) {
    return fuse::unmount(folder, fuse::WhenBusy::refuse);
  }
  if (!FL_TRY(fuse::remove_if_stale(folder))) {
    return fail(ErrorKind::not_found, "it is not a mount of this daemon. `feedline status` lists them");
  }
  return {};
}

void DaemonMounts::unmount_all_erofs() {
  const MutexLock changing(change_mutex_);
  const std::vector<Mount> volumes = erofs_.all();
  for (const MountEntry& entry : mount_table() | std::views::reverse) {
    if (entry.type == erofs::kFileSystemType &&
        (std::ranges::contains(volumes, entry.folder, &Mount::folder) ||
         is_within(entry.folder, snapshots_))) {
      std::ignore = fuse::unmount(entry.folder, fuse::WhenBusy::detach);
    }
  }
}

void DaemonMounts::unmount_all_fuse() {
  const MutexLock changing(change_mutex_);
  reap();
  for (const Handle& mounted : fuse_mounts() | std::views::reverse) {
    const Result<> unmounted = mounted->is_mounted ? unmount(*mounted, fuse::WhenBusy::detach) : Result<>();
    if (!unmounted) {
      log::warning("cannot unmount {}: {}", printable(mounted->attach.mount.folder),
                   unmounted.error().message);
    }
  }
}

std::vector<DaemonMounts::Handle> DaemonMounts::fuse_mounts() {
  const MutexLock lock(mutex_);
  return mounts_;
}

Result<Target> DaemonMounts::resolve(Target target) {
  if (target.path.empty()) {
    return target;
  }
  const Handle mounted = mount_containing(target.path);
  for (const Mount& mount : erofs_.all() | std::views::reverse) {
    if (is_within(target.path, mount.folder) &&
        (!mounted || is_within(mount.folder, mounted->attach.mount.folder))) {
      return mount.source;
    }
  }
  if (!mounted) {
    return fail(ErrorKind::not_found,
                "{} is in no mount. Name a path inside one, or a source such as s3://BUCKET/PREFIX",
                printable(target.path));
  }
  const Mount& mount = mounted->attach.mount;
  Target resolved = mount.source;
  if (!mount.single_object && !mount.volume) {
    std::string_view rest = trim(std::string_view(target.path).substr(mount.folder.size()), "/");
    if (resolved.address.is_in_tree() && resolved.address.bucket.empty()) {
      resolved.address.bucket = rest.substr(0, rest.find('/'));
      rest = trim(rest.substr(resolved.address.bucket.size()), "/");
    }
    resolved.address.path = join_path(resolved.address.path, rest);
  }
  return resolved;
}

void DaemonMounts::reap() {
  const MutexLock lock(mutex_);
  std::erase_if(mounts_, [](const Handle& mounted) { return mounted->connection->has_ended(); });
}

Result<> DaemonMounts::unmount(FuseMount& mounted, fuse::WhenBusy when_busy) {
  FL_TRY(fuse::unmount(mounted.attach.mount.folder, when_busy));
  mounted.is_mounted = false;
  log::info("unmounted {}", printable(mounted.attach.mount.folder));
  return {};
}

/// The innermost mount in which the path lies.
DaemonMounts::Handle DaemonMounts::mount_containing(const std::string& path) {
  reap();
  for (const Handle& mounted : fuse_mounts() | std::views::reverse) {
    if (mounted->is_mounted && is_within(path, mounted->attach.mount.folder)) {
      return mounted;
    }
  }
  return nullptr;
}

}  // namespace feedline
