#include "app/supervisor/mounts.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "base/log.h"
#include "frontends/erofs/kernel_mount.h"
#include "frontends/mount_table.h"

namespace feedline {

Mounts::Mounts(const Home& home, const Settings& settings)
    : own_folders_{home.state, settings.cache_dir},
      snapshots_(settings.cache_dir + "/snapshots"),
      expire_only_(settings.expire_only),
      kernels_(home.state + "/kernel-mounts", settings.file_mounts) {}

Result<> Mounts::check(const Mount& mount) {
  reap();
  const std::string& folder = mount.folder;
  if (all().size() >= kMaxMounts) {
    return fail(ErrorKind::too_large, "one daemon has at most {} mounts. Unmount another", kMaxMounts);
  }
  for (const std::string& own : own_folders_) {
    if (folder == "/" || is_within(own, folder)) {
      return fail(ErrorKind::failed, "that would hide Feedline's own folder {}. Choose another", own);
    }
  }
  FL_TRY(check_apart(mount.source.address, folder));
  FL_TRY(mount.source.address.is_volume() ? Fd() : fuse::open_device());
  FL_TRY(fuse::clear_mount_point(folder));
  std::error_code ignored;
  if (const auto status = std::filesystem::status(folder, ignored); exists(status) && !is_directory(status)) {
    return fail(ErrorKind::failed, "it is not a folder. Choose another");
  }
  return {};
}

Result<Mounts::Handle> Mounts::add(const Mount& mount) {
  const MutexLock changing(changing_);
  FL_TRY(check(mount));
  const auto mounted = std::make_shared<Mounted>();
  std::error_code error;
  mounted->made_folder = std::filesystem::create_directories(mount.folder, error);
  if (error) {
    return fail_system(error.value(), "the folder cannot be made");
  }
  if (give_to_kernel(mount)) {
    return nullptr;
  }
  if (mount.volume) {
    mounted->index = open_file(mount.volume->files.index, O_RDONLY).value_or(Fd());
  }
  Result<Fd> device = fuse::mount(mount.folder, mount.source.address.text(),
                                  {.allow_other = mount.allow_other,
                                   .writable = mount.writes != Writes::none,
                                   .ignore_modes = mount.ignore_modes});
  const bool in_place = device.has_value();
  auto connection = std::move(device).and_then(fuse::Connection::open);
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

bool Mounts::give_to_kernel(const Mount& mount) {
  if (!mount.volume || !mount.volume->is_here || ::geteuid() != 0) {
    return false;
  }
  const Result<> mounted = kernels_.add(mount);
  if (!mounted) {
    log::warning("{} is served through FUSE: {}", mount.source.address.text(), mounted.error().message);
  }
  return mounted.has_value();
}

void Mounts::abandon(const Handle& mounted) {
  const MutexLock changing(changing_);
  std::ignore = unmount(*mounted, fuse::WhenBusy::detach);
  if (mounted->made_folder) {
    ::rmdir(mounted->attach.mount.folder.c_str());
  }
  const MutexLock lock(mutex_);
  std::erase(mounts_, mounted);
}

Result<> Mounts::remove(const std::string& folder) {
  const MutexLock changing(changing_);
  const Handle mounted = holding(folder);
  if (mounted && mounted->attach.mount.folder == folder) {
    return unmount(*mounted, fuse::WhenBusy::refuse);
  }
  if (std::ranges::contains(kernels_.all(), folder, &Mount::folder)) {
    return fuse::unmount(folder, fuse::WhenBusy::refuse);
  }
  if (!FL_TRY(fuse::remove_if_stale(folder))) {
    return fail(ErrorKind::not_found, "it is not a mount of this daemon. `feedline status` lists them");
  }
  return {};
}

void Mounts::remove_kernels() {
  const MutexLock changing(changing_);
  const std::vector<Mount> volumes = kernels_.all();
  for (const MountEntry& entry : mount_table() | std::views::reverse) {
    if (entry.type == erofs::kType && (std::ranges::contains(volumes, entry.folder, &Mount::folder) ||
                                       is_within(entry.folder, snapshots_))) {
      std::ignore = fuse::unmount(entry.folder, fuse::WhenBusy::detach);
    }
  }
}

void Mounts::remove_served() {
  const MutexLock changing(changing_);
  reap();
  for (const Handle& mounted : all() | std::views::reverse) {
    if (const Result<> gone = mounted->listed ? unmount(*mounted, fuse::WhenBusy::detach) : Result<>();
        !gone) {
      log::warning("cannot unmount {}: {}", printable(mounted->attach.mount.folder), gone.error().message);
    }
  }
}

std::vector<Mounts::Handle> Mounts::all() {
  const MutexLock lock(mutex_);
  return mounts_;
}

Result<Target> Mounts::resolve(Target target) {
  if (target.path.empty()) {
    return target;
  }
  const Handle mounted = holding(target.path);
  for (const Mount& mount : kernels_.all() | std::views::reverse) {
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
  Target behind = mount.source;
  if (!mount.single_object && !mount.volume) {
    std::string_view rest = trim(std::string_view(target.path).substr(mount.folder.size()), "/");
    if (behind.address.is_in_tree() && behind.address.bucket.empty()) {
      behind.address.bucket = rest.substr(0, rest.find('/'));
      rest = trim(rest.substr(behind.address.bucket.size()), "/");
    }
    behind.address.path = join_path(behind.address.path, rest);
  }
  return behind;
}

void Mounts::reap() {
  const MutexLock lock(mutex_);
  std::erase_if(mounts_, [](const Handle& mounted) { return mounted->connection->has_ended(); });
}

Result<> Mounts::unmount(Mounted& mounted, fuse::WhenBusy when_busy) {
  FL_TRY(fuse::unmount(mounted.attach.mount.folder, when_busy));
  mounted.listed = false;
  log::info("unmounted {}", printable(mounted.attach.mount.folder));
  return {};
}

/// The innermost mount in which the path lies.
Mounts::Handle Mounts::holding(const std::string& path) {
  reap();
  for (const Handle& mounted : all() | std::views::reverse) {
    if (mounted->listed && is_within(path, mounted->attach.mount.folder)) {
      return mounted;
    }
  }
  return nullptr;
}

}  // namespace feedline
