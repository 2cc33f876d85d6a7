#pragma once

#include "volumes/erofs/volume_index.h"

namespace feedline::volume {

/// Accepts only what our writer could have made: a tree, with no other feature of EROFS, whose files lie in
/// the packs. It takes time in proportion to the index, whatever that holds.
Result<> check_index(const VolumeIndex& index);

/// Of all its bytes.
std::string digest_of(const VolumeIndex& index);

}  // namespace feedline::volume
