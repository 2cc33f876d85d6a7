#pragma once

#include "inodes/inode_tree.h"

namespace feedline {

/// Builds the table from the records of format 1 that the memory has, which in new memory are none. Each
/// inode keeps its number, so a mount carries on across an upgrade. The old records are unchanged until the
/// new table is complete, so after a crash the conversion starts again.
void convert_table(InodeMemory& memory, InodeRecords& records, InodeTree& tree);

}  // namespace feedline
