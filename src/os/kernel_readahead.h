#pragma once

#include <set>
#include <string>

namespace feedline {

/// The kernel's names for the mounts of a type that have no block device, such as "erofs-7".
std::set<std::string> backing_devices_of_type(const std::string& type);

/// Lets the kernel read further ahead in one mount. It takes root, and is otherwise left as it is.
void raise_device_readahead(const std::string& device);

/// The same for a FUSE mount, whose backing is named by its device.
void raise_mount_readahead(const std::string& folder);

}  // namespace feedline
