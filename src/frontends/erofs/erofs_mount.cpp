#include "frontends/erofs/erofs_mount.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/kernel_readahead.h"
#include "os/mount_table.h"

namespace feedline::erofs {
namespace {

/// Another process may take the free loop device first.
constexpr int kLoopAttempts = 64;

struct Device {
  Fd file;
  std::string path;
};

Result<Device> attach_loop_device(const Fd& file) {
  const Fd control = FL_TRY(open_file("/dev/loop-control", O_RDWR));
  // Without direct I/O the page cache holds each byte twice. The kernel leaves it off where it can't work.
  const loop_config config{
      .fd = static_cast<unsigned>(file.get()),
      .info = {.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO}};
  for (int attempt = 0; attempt < kLoopAttempts; ++attempt) {
    const std::string path = format_text("/dev/loop{}", ::ioctl(control.get(), LOOP_CTL_GET_FREE));
    Fd device = FL_TRY(open_file(path, O_RDONLY));
    if (::ioctl(device.get(), LOOP_CONFIGURE, &config) == 0) {
      return Device{.file = std::move(device), .path = path};
    }
    if (errno != EBUSY) {
      break;
    }
  }
  return fail_errno("cannot set up a loop device");
}

/// The first device is the index. The others are named by their descriptors' paths, which are short and hold
/// no comma.
Result<> mount_devices(const std::vector<Device>& devices, const std::string& folder,
                       std::string options = "") {
  for (const Device& device : std::span(devices).subspan(1)) {
    options += format_text("device={},", device.file.path());
  }
  const auto mount_with = [&](const std::string& all) {
    return ::mount(devices.front().path.c_str(), folder.c_str(), kFileSystemType,
                   MS_RDONLY | MS_NOSUID | MS_NODEV, all.c_str()) == 0;
  };
  // The files have no SELinux labels, and a container may not read such files. Not every policy has this
  // type.
  const bool has_selinux = ::access("/sys/fs/selinux/enforce", F_OK) == 0;
  if ((has_selinux && mount_with(options + "context=system_u:object_r:container_file_t:s0")) ||
      mount_with(options)) {
    return {};
  }
  return fail_errno("the kernel refuses EROFS");
}

Result<> mount_files(const std::vector<Device>& files, const std::string& folder) {
  // Without "directio" the page cache holds each byte twice. Some kernels that mount files don't know the
  // option yet.
  return mount_devices(files, folder, "directio,") ? Result<>() : mount_devices(files, folder);
}

/// The kernel doesn't say which backing device belongs to this mount. If exactly one is new, it must be ours.
Result<> mount_files_with_large_readahead(const std::vector<Device>& files, const std::string& folder) {
  const std::set<std::string> before = backing_devices_of_type(kFileSystemType);
  FL_TRY(mount_files(files, folder));
  std::set<std::string> added = backing_devices_of_type(kFileSystemType);
  std::erase_if(added, [&](const std::string& name) { return before.contains(name); });
  if (added.size() == 1) {
    raise_device_readahead(*added.begin());
  }
  return {};
}

}  // namespace

Result<> mount(const volume::KernelFiles& files, const std::string& folder, ErofsMountOptions options) {
  std::vector<Device> devices;
  devices.emplace_back(FL_TRY(open_file(files.index, O_RDONLY | O_NOFOLLOW)), files.index);
  // GC frees no version whose index is open, but it may have removed the index just before the open.
  if (struct stat status{}; ::fstat(devices.front().file.get(), &status) != 0 || status.st_nlink == 0) {
    return fail(ErrorKind::not_found, "it was deleted just now");
  }
  for (const std::string& path : files.data) {
    devices.emplace_back(FL_TRY(open_file(path, O_RDONLY | O_NOFOLLOW)), path);
  }
  if (options.from_files && (options.large_readahead ? mount_files_with_large_readahead(devices, folder)
                                                     : mount_files(devices, folder))) {
    return {};
  }
  for (Device& device : devices) {
    device = FL_TRY(attach_loop_device(device.file));
  }
  FL_TRY(mount_devices(devices, folder));
  if (options.large_readahead) {
    raise_mount_readahead(folder);
  }
  return {};
}

/// The option `device` came with Linux 5.16. Distributions add it to older kernels, so the version can't
/// tell.
Result<> check_support() {
  constexpr unsigned kCloseOnExec = 1;
  constexpr unsigned kSetString = 1;
  const Fd context(static_cast<int>(::syscall(SYS_fsopen, kFileSystemType, kCloseOnExec)));
  if (!context && errno == EPERM) {
    return fail(ErrorKind::denied, "only root can mount EROFS");
  }
  if (!context || ::syscall(SYS_fsconfig, context.get(), kSetString, "device", "/dev/null", 0) != 0) {
    return fail(ErrorKind::failed, "the kernel lacks the EROFS of Linux 5.16");
  }
  return {};
}

bool is_mounted_on(const std::string& folder) {
  return mounted_on(folder).value_or({}).type == kFileSystemType;
}

}  // namespace feedline::erofs
