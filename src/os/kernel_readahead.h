// Raises the kernel's own readahead for a mount, through /sys/class/bdi.
#pragma once

#include <set>
#include <string>

namespace feedline {

/// The names of the kernel's backing devices (bdi) for mounts of this type that have no block device, such as
/// "erofs-7".
std::set<std::string> backing_devices_of_type(const std::string& type);

/// Raises the readahead of one backing device. Without root it does nothing.
void raise_device_readahead(const std::string& device);

/// The same for a mount of FUSE or of a loop device, whose backing device is named by its device number.
void raise_mount_readahead(const std::string& folder);

}  // namespace feedline
