// Mounting and unmounting, with the system calls where the rights allow, and else with fusermount3.
#pragma once

#include <string>

#include "os/fd.h"

namespace feedline::fuse {

/// Opens /dev/fuse. An error tells the user how to fix the problem.
Result<Fd> open_device();

/// Whether the mount that `device` serves has gone, from every mount namespace.
bool is_unmounted(const Fd& device);

/// Makes sure that nothing is mounted on `folder`. A mount that a crashed Feedline daemon left there is
/// removed.
Result<> clear_mount_point(const std::string& folder);

/// Removes a mount that a crashed Feedline daemon left behind. Returns whether there was one.
Result<bool> remove_if_stale(const std::string& folder);

struct MountOptions {
  bool allow_other = false;
  bool writable = false;
  bool ignore_modes = false;
};

/// Mounts a file system, and returns the descriptor on which the kernel sends its requests.
Result<Fd> mount(const std::string& folder, const std::string& label, MountOptions wanted);

enum class WhenBusy : unsigned char { refuse, detach };

Result<> unmount(const std::string& folder, WhenBusy when_busy);

/// Whether a daemon serves a mount on this folder.
bool is_served(const std::string& folder);

}  // namespace feedline::fuse
