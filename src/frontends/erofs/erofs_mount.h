// Has the kernel serve a volume by itself. It takes root.
#pragma once

#include "volumes/types/volume_types.h"

namespace feedline::erofs {

inline constexpr const char* kFileSystemType = "erofs";

struct ErofsMountOptions {
  /// Linux 6.12 mounts files. Where that is refused, or without this, each gets a loop device, which goes
  /// with the mount.
  bool from_files = true;

  /// For data. Each fault in a program's library would read megabytes around it.
  bool large_readahead = false;
};

/// The index must have been checked.
Result<> mount(const volume::KernelFiles& files, const std::string& folder, ErofsMountOptions options);

bool is_mounted_on(const std::string& folder);

}  // namespace feedline::erofs
