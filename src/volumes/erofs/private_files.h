#pragma once

#include "volumes/erofs/volume_index.h"

namespace feedline::volume {

/// Whether the modes keep any user from reading a file, entering a folder or running a program. It reads
/// every inode.
Result<bool> has_private_files(const VolumeIndex& index);

}  // namespace feedline::volume
