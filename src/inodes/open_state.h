// Few inodes are open at a time, so an inode's open state has a record of its own, for as long as it isn't
// zero.
#pragma once

#include <cstdint>

namespace feedline {

class InodeRecords;
class InodeTree;
struct InodeRecord;

/// How the kernel has a large file open: through its page cache, or with passthrough. It can't do both at
/// once.
struct OpenState {
  std::uint32_t cached = 0;
  std::uint32_t passthrough = 0;
  std::int32_t backing_id = 0;
  std::uint32_t backing_tag = 0;  ///< Distinguishes the backing file from a later copy of the object.

  bool operator==(const OpenState&) const = default;
};

OpenState open_state_of(const InodeRecords& records, const InodeRecord& inode);

/// Does nothing for a folder. It may free a record, so the transaction must add none after it.
void set_open_state(InodeRecords& records, InodeTree& tree, std::uint32_t inode_offset,
                    const OpenState& opens);

}  // namespace feedline
