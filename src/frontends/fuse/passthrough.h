// Hands large files to the kernel, which then reads them from the store at the speed of the local disk.
//
// The kernel's rules: an inode is open either in passthrough or through the page cache, never both, and all
// its passthrough opens name one backing file.
#pragma once

#include <map>

#include "base/mutex.h"
#include "frontends/fuse/libfuse.h"
#include "inodes/inode_table.h"
#include "view/view.h"

namespace feedline::fuse {

/// Thread-safe.
class Passthrough {
 public:
  /// Keeps in the store what the kernel was handed by an earlier worker.
  Passthrough(View& view, InodeTable& inodes, InodeId root);

  struct OpenResult {
    int backing_id = 0;         ///< 0 if the reads are to come to us.
    bool is_only_open = false;  ///< Nobody else has the file open.
  };

  /// Counts an open. Fails as
  /// `stale` if the node's backing file has gone bad, after which its name leads to a new node.
  Result<OpenResult> open(fuse_req_t request, InodeId id, const Object& object, const Cancel& cancel);
  void release(fuse_req_t request, InodeId id, bool was_passthrough);

  /// The kernel has forgotten the node, whatever the counts say.
  void forget(fuse_req_t request, InodeId id, const OpenState& opens);

  /// False once the kernel has turned a file down, for want of rights or for its file system.
  [[nodiscard]] bool works() const { return works_; }

 private:
  OpenState opens_of(InodeId id);

  View& view_;
  InodeTable& inodes_;
  std::atomic<bool> works_ = true;

  Mutex mutex_;                                            // Orders the changes of opens.
  std::map<InodeId, DataFolder::SharedFd> backing_files_;  // Guarded by mutex_.
};

}  // namespace feedline::fuse
