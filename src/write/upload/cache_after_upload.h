#pragma once

#include "disk_cache/disk_cache.h"
#include "write/staging/file_content.h"

namespace feedline::writing {

/// Which of the snapshot's bytes another file still needs, as the original of a hard link does.
enum class SharedBytes : std::uint8_t { none, staged, staged_and_base };

/// Puts what was just uploaded as `object` into the disk cache, as far as that takes no request to the source
/// and evicts nothing that is in use. With the `checksums` of all blocks, a staging file is adopted unread.
void cache_after_upload(DiskCache& disk_cache, const SourceAccess& access, const ContentSnapshot& snapshot,
                        const Checksums& checksums, const Object& object, SharedBytes shared,
                        const Cancel& cancel);

}  // namespace feedline::writing
