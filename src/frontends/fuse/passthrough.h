// Hands large files to the kernel, which then reads them from the disk cache at the speed of the local disk.
//
// The kernel's rules: an inode is open either in passthrough or through the page cache, never both, and all
// its passthrough opens name one backing file.
#pragma once

#include <array>
#include <map>

#include "base/mutex.h"
#include "frontends/fuse/libfuse.h"
#include "inodes/inode_table.h"
#include "view/view.h"

namespace feedline::fuse {

/// Thread-safe.
class Passthrough {
 public:
  /// Protects from eviction the files that an earlier worker handed to the kernel.
  Passthrough(View& view, DiskCache& disk_cache, InodeTable& inodes, InodeId root);

  struct OpenResult {
    int backing_id = 0;  ///< 0 if the kernel is to send its reads to Feedline.
    bool is_only_open = false;
  };

  /// The file that the kernel could read in place of the object, or null. It may wait for a verification.
  Result<DataFolder::SharedFd> find_backing_file(InodeId id, const Object& object, const Cancel& cancel);

  /// Counts an open, with what `find_backing_file` has returned. Fails as `stale` if the inode's backing file
  /// is damaged or gone, after which the name leads to a new inode.
  Result<OpenResult> open(fuse_req_t request, InodeId id, const DataFolder::SharedFd& file);
  void release(fuse_req_t request, InodeId id, bool was_passthrough);

  /// The kernel has forgotten the inode, so its backing file is closed whatever the open counts say.
  void forget(fuse_req_t request, InodeId id, const OpenState& opens);

  /// False once the kernel has refused a backing file, for lack of privileges or because of its file system.
  [[nodiscard]] bool works() const { return works_; }

 private:
  /// The inodes are spread over shards, so that opens of different files seldom wait for each other.
  struct Shard {
    Mutex mutex;  // Also serializes changes to the open counts of the shard's inodes.
    std::map<InodeId, DataFolder::SharedFd> backing_files FL_GUARDED_BY(mutex);
  };
  static constexpr std::size_t kShards = 31;

  Shard& shard_of(InodeId id) { return shards_[id % kShards]; }
  OpenState opens_of(InodeId id);

  View& view_;
  DiskCache& disk_cache_;
  InodeTable& inodes_;
  std::atomic<bool> works_ = true;
  std::array<Shard, kShards> shards_;
};

}  // namespace feedline::fuse
