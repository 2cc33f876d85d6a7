#include "inodes/open_state.h"

#include "inodes/inode_tree.h"

namespace feedline {

// The state is its record's name.

OpenState open_state_of(const InodeRecords& records, const InodeRecord& inode) {
  if (inode.is_folder() || inode.attached == 0) {
    return {};
  }
  const RecordText text = records.text_of(inode.attached, {.name_bytes = sizeof(OpenState)});
  std::string_view bytes = text.name();
  return *unpack<OpenState>(bytes);
}

void set_open_state(InodeRecords& records, InodeTree& tree, RecordOffset inode_offset,
                    const OpenState& opens) {
  InodeRecord inode = records.get(inode_offset);
  if (inode.is_folder() || open_state_of(records, inode) == opens) {
    return;
  }
  // The old record stays as it is until the inode has changed, for the readers that hold no lock.
  const RecordOffset added =
      opens == OpenState()
          ? 0
          : records.add({.parent = inode_offset, .state = RecordState::other}, {bytes_of(opens), ""});
  const RecordOffset old = std::exchange(inode.attached, added);
  records.set(inode_offset, inode);
  if (added != 0) {
    tree.add_open_state(added);
  }
  if (old != 0) {
    tree.remove_open_state(old);
    records.free(old);
  }
}

}  // namespace feedline
