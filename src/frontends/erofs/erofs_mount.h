// This folder mounts a volume as an EROFS file system, which the kernel then serves without Feedline. That
// needs root.
#pragma once

#include "volumes/types/volume_types.h"

namespace feedline::erofs {

inline constexpr const char* kFileSystemType = "erofs";

struct ErofsMountOptions {
  /// Mount the files directly, which needs Linux 6.12. If the kernel refuses, or if this is false, each file
  /// gets a loop device that is freed with the mount.
  bool from_files = true;

  /// Good for datasets, but not for images, where each page fault in a library would read megabytes around
  /// it.
  bool large_readahead = false;
};

/// The index must have been checked.
Result<> mount(const volume::KernelFiles& files, const std::string& folder, ErofsMountOptions options);

bool is_mounted_on(const std::string& folder);

/// Fails if this kernel, or this user, can't mount a volume.
Result<> check_support();

}  // namespace feedline::erofs
