#pragma once

#include "volumes/erofs/volume_index.h"

namespace feedline::volume {

/// Accepts only what `IndexWriter` could have made: a tree that uses no other feature of EROFS, and whose
/// files lie within the packs. The time taken is proportional to the index's size, whatever the index holds.
Result<> check_index(const VolumeIndex& index);

/// The SHA-256 of the whole index, in hexadecimal.
std::string digest_of(const VolumeIndex& index);

}  // namespace feedline::volume
