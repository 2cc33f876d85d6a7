#include "frontends/fuse/kernel/mount_point.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "os/mount_table.h"
#include "os/process.h"
#include "os/unix_socket.h"

namespace feedline::fuse {
namespace {

constexpr const char* kFileSystemType = "fuse.feedline";

/// Whether the folder is a FUSE mount whose daemon has gone.
bool is_dead(const std::string& folder) {
  struct statfs status{};
  return ::statfs(folder.c_str(), &status) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

Result<> run_fusermount(ProcessSpec command) {
  command.arguments.insert(command.arguments.begin(), "fusermount3");
  command.environment["LC_ALL"] = "C";
  const Result<std::string> output = run_program(std::move(command), never_cancel);
  if (failed_as(output, ErrorKind::not_found)) {
    return fail(ErrorKind::failed,
                "mounting takes root or the program fusermount3. Install the package fuse3");
  }
  return output.transform([](const std::string&) {});
}

Result<Fd> mount_with_fusermount(const std::string& folder, const std::string& options) {
  const auto [ours, theirs] = FL_TRY(socket_pair(SOCK_STREAM));
  constexpr int kTheirNumber = 3;
  FL_TRY(run_fusermount({.arguments = {"-o", options, "--", folder},
                         .environment = {{"_FUSE_COMMFD", std::to_string(kTheirNumber)}},
                         .descriptors = {{kTheirNumber, theirs.get()}}}));
  std::vector<Fd> received;
  char byte = 0;
  if (!receive_all(ours, {&byte, 1}, received, [] { return true; }) || received.empty()) {
    return fail(ErrorKind::failed, "fusermount3 did not hand over the mount");
  }
  return std::move(received.front());
}

}  // namespace

Result<Fd> open_device() {
  Result<Fd> device = open_file("/dev/fuse", O_RDWR);
  if (!device) {
    return fail(
        ErrorKind::failed, "{}. {}", device.error().message,
        device.error().kind == ErrorKind::denied
            ? "Give this user access to it, as with `chmod 666 /dev/fuse`"
            : "Run `modprobe fuse`, or start the container with --device /dev/fuse --cap-add SYS_ADMIN");
  }
  return device;
}

Result<bool> remove_if_stale(const std::string& folder) {
  const std::optional<MountEntry> mounted = mounted_on(folder);
  if (!mounted || mounted->type != kFileSystemType || !is_dead(folder)) {
    return false;
  }
  FL_TRY(unmount(folder, WhenBusy::detach));
  return true;
}

bool is_served(const std::string& folder) {
  const std::optional<MountEntry> mounted = mounted_on(folder);
  return mounted && mounted->type == kFileSystemType && !is_dead(folder);
}

Result<> clear_mount_point(const std::string& folder) {
  FL_TRY(remove_if_stale(folder));
  const std::optional<MountEntry> mounted = mounted_on(folder);
  // Other types are allowed, since a container may have been given an empty volume to mount on.
  if (mounted && (mounted->type.starts_with("fuse") || mounted->type == "erofs")) {
    return fail(ErrorKind::failed, "{} is already mounted there. Unmount it, or choose another folder",
                mounted->label);
  }
  return {};
}

bool is_unmounted(const Fd& device) {
  return (poll_one(device, 0, 0s) & POLLERR) != 0;
}

Result<Fd> mount(const std::string& folder, const std::string& label, MountOptions wanted) {
  Fd device = FL_TRY(open_device());
  const std::string name = percent_encode(label, ":/");
  const std::string common = format_text("{}{}", wanted.ignore_modes ? "" : "default_permissions,",
                                         wanted.allow_other ? "allow_other," : "");
  const std::string options = format_text("{}fd={},rootmode={:o},user_id={},group_id={}", common,
                                          device.get(), S_IFDIR, ::geteuid(), ::getegid());
  if (::mount(name.c_str(), folder.c_str(), kFileSystemType,
              (wanted.writable ? 0 : MS_RDONLY) | MS_NOSUID | MS_NODEV, options.c_str()) == 0) {
    return device;
  }
  if (errno != EPERM) {
    return fail_errno("the kernel refuses");
  }
  return mount_with_fusermount(
      folder, format_text("{}{},subtype=feedline,fsname={}", common, wanted.writable ? "rw" : "ro", name));
}

Result<> unmount(const std::string& folder, WhenBusy when_busy) {
  const bool detach = when_busy == WhenBusy::detach;
  Result<> result;
  if (::umount2(folder.c_str(), UMOUNT_NOFOLLOW | (detach ? MNT_DETACH : 0)) != 0) {
    result = errno == EPERM ? run_fusermount({.arguments = {detach ? "-uz" : "-u", "--", folder}})
                            : fail_errno("the kernel refuses");
  }
  if (!result && result.error().message.ends_with("busy")) {
    return fail(ErrorKind::failed,
                "it is in use. Close its files and leave its folders. `fuser -m` shows who has them");
  }
  return result;
}

}  // namespace feedline::fuse
