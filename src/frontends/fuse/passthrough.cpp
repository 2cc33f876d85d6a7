#include "frontends/fuse/passthrough.h"

#include <sys/stat.h>

#include "base/log.h"

namespace feedline::fuse {
namespace {

/// The kernel holds a backing file open, so no other file can get its inode number meanwhile.
std::uint32_t tag_of(const Fd& file) {
  struct stat status{};
  ::fstat(file.get(), &status);
  return static_cast<std::uint32_t>(status.st_ino);
}

}  // namespace

Passthrough::Passthrough(View& view, DiskCache& disk_cache, InodeTable& inodes, InodeId root)
    : view_(view), disk_cache_(disk_cache), inodes_(inodes) {
  inodes_.for_each_open([&](InodeId id, const Inode& inode) {
    if (inode.root == root && inode.opens.passthrough > 0) {
      const Object object = object_for(view_.origin(), view_.root() + inode.folder, inode.entry);
      Shard& shard = shard_of(id);
      const MutexLock lock(shard.mutex);
      shard.backing_files[id] = disk_cache_.retain_file(object);
    }
  });
}

Result<DataFolder::SharedFd> Passthrough::find_backing_file(InodeId id, const Object& object,
                                                            const Cancel& cancel) {
  const OpenState before = opens_of(id);
  if (before.passthrough > 0 && !disk_cache_.verify(object, cancel) && cancel()) {
    return cancelled();
  }
  return works_ || before.passthrough > 0 ? view_.passthrough_file(object, cancel) : nullptr;
}

Result<Passthrough::OpenResult> Passthrough::open(fuse_req_t request, InodeId id,
                                                  const DataFolder::SharedFd& file) {
  Shard& shard = shard_of(id);
  const MutexLock lock(shard.mutex);
  OpenState opens = opens_of(id);
  if (opens.passthrough > 0 && (!file || tag_of(*file) != opens.backing_tag)) {
    inodes_.unlink_name(id);
    return fail(ErrorKind::stale, "its cached copy has gone while it was open");
  }
  if (opens.passthrough == 0) {
    opens.backing_id =
        file && opens.cached == 0 ? std::max(fuse_passthrough_open(request, file->get()), 0) : 0;
    opens.backing_tag = file ? tag_of(*file) : 0;
    if (file && opens.cached == 0 && opens.backing_id == 0 && works_.exchange(false)) {
      log::info("the kernel may not read cached files by itself, so all reads come through Feedline");
    }
  }
  ++(opens.backing_id > 0 ? opens.passthrough : opens.cached);
  inodes_.set_opens(id, opens);
  if (opens.backing_id > 0) {
    shard.backing_files[id] = file;
  }
  return OpenResult{.backing_id = opens.backing_id, .is_only_open = opens.cached + opens.passthrough == 1};
}

void Passthrough::release(fuse_req_t request, InodeId id, bool was_passthrough) {
  Shard& shard = shard_of(id);
  const MutexLock lock(shard.mutex);
  OpenState opens = opens_of(id);
  std::uint32_t& count = was_passthrough ? opens.passthrough : opens.cached;
  count -= std::min(count, 1U);
  const int unused_id = opens.passthrough == 0 ? std::exchange(opens.backing_id, 0) : 0;
  inodes_.set_opens(id, opens);
  if (unused_id > 0) {
    fuse_passthrough_close(request, unused_id);
    shard.backing_files.erase(id);
  }
}

void Passthrough::forget(fuse_req_t request, InodeId id, const OpenState& opens) {
  if (opens.backing_id > 0) {
    Shard& shard = shard_of(id);
    const MutexLock lock(shard.mutex);
    fuse_passthrough_close(request, opens.backing_id);
    shard.backing_files.erase(id);
  }
}

OpenState Passthrough::opens_of(InodeId id) {
  return inodes_.find(id).value_or(Inode()).opens;
}

}  // namespace feedline::fuse
