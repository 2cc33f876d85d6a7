// A change is shown by expiring the kernel's cached names. A kernel before Linux 6.2 can only drop a name,
// which also detaches the mounts on and beneath it. On such a kernel, only a name that is known to have
// changed is dropped. A folder that may have gone has its attributes expired instead, and its name is checked
// when the kernel asks for the attributes.
#pragma once

#include <set>

#include "base/mutex.h"
#include "cluster/mount_locks.h"
#include "frontends/fuse/file_system.h"
#include "frontends/fuse/passthrough.h"
#include "view/view.h"

namespace feedline::fuse {

/// The part of a mount that shows one source, read-only or writable. Paths are relative to the source's top.
class SourceFileSystem : public FileSystem {
 public:
  static void add_operations(fuse_lowlevel_ops& all);
  static void add_lock_operations(fuse_lowlevel_ops& all);

  /// Handles the `close` of a descriptor. It replies to the request, unless it returns an error.
  Result<> flush(const InodeRequest& request, fuse_file_info* file);

  /// Makes the kernel ask again about a path, all beneath it, and the folders above it.
  void expire_names(const std::string& path, const Cancel& cancel);

  /// Like `expire_names`, for one path and the folders above it. It visits no other inode.
  void expire_path(std::string_view path, const Cancel& cancel);

  /// Makes the kernel drop its copy of the bytes at and beneath a path.
  void drop_pages(const std::string& path, const Cancel& cancel);

  [[nodiscard]] bool uses_passthrough() const;

  void reply_error(fuse_req_t request, const Inode& inode, const Error& error) override;

 protected:
  /// `workspace` is null if the source is read-only.
  SourceFileSystem(Router& router, const MountContext& context, View& view, InodeId root,
                   writing::Workspace* workspace);

  virtual Result<> commit(const InodeRequest& /*request*/, const fuse_file_info& /*file*/) { return {}; }

  /// Taking a lock has replaced a file's content by another member's version. Returns once the kernel knows.
  virtual void on_replaced(InodeId /*id*/, const Cancel& /*cancel*/) {}

  virtual Result<std::vector<Slice>> read_slices(const InodeRequest& request, std::uint64_t offset,
                                                 std::uint64_t size) = 0;
  virtual void release(const InodeRequest& request, const fuse_file_info& file) = 0;
  Result<> read(const InodeRequest& request, std::size_t size, off_t offset, fuse_file_info* file) override;

  [[nodiscard]] Object object_of(const Inode& inode) const;
  [[nodiscard]] std::string key_of(const Inode& inode) const {
    return view_.root() + inode.folder + inode.entry.name;
  }

  /// Looks the inode's name up as the kernel would, and returns whether the name still leads to the inode.
  Result<bool> is_still_named(InodeId id, const Inode& inode, const Cancel& cancel);

  /// Expires the name of a file that has changed, or of a folder that may have. By default this doesn't wait
  /// if the socket to the supervisor is full.
  void expire_name(InodeId parent, std::string_view name, const Cancel& cancel = dont_wait);

  // NOLINTBEGIN(readability-identifier-naming)
  View& view_;
  const InodeId root_;
  Passthrough passthrough_;
  std::optional<cluster::MountLocks> locks_;  ///< Only with shared locks.

  // NOLINTEND(readability-identifier-naming)

 private:
  void forget(fuse_req_t request, InodeId id, std::uint64_t count) override;

  /// Visits this source's inodes that lie above, at or beneath `path`, which includes the view's root.
  void for_each_on_path(std::string_view path, const InodeTable::Visitor& visit);

  // These are for a kernel that can't expire a name.
  Result<bool> is_outdated(const InodeRequest& request) override;
  void expire_folder(InodeId id, const Cancel& cancel);
  void drop_if_changed(InodeId id, const Cancel& cancel);
  void drop_name(InodeId parent, std::string_view name, const Cancel& cancel);

  Result<> read_link(const InodeRequest& request) override;
  Result<> announce(const InodeRequest& request, void* address, fuse_file_info* file, unsigned flags,
                    const void* input, std::size_t input_bytes, std::size_t output_bytes);
  Result<> close(const InodeRequest& request, fuse_file_info* file) override;

  // These are in lock_requests.cpp.
  Result<> lock_whole(const InodeRequest& request, fuse_file_info* file, int operation);
  Result<> lock_range(const InodeRequest& request, fuse_file_info* file, struct flock* range, int waits);
  Result<> test_range(const InodeRequest& request, fuse_file_info* file, struct flock* range);
  Result<> set_lock(const InodeRequest& request, const cluster::FileLock& wanted, bool waits);

  Mutex expired_mutex_;
  // Folders whose attributes were expired, and whose names have yet to be checked.
  std::set<InodeId> expired_folders_ FL_GUARDED_BY(expired_mutex_);
  std::size_t expired_after_pruning_ FL_GUARDED_BY(expired_mutex_) = 0;
};

}  // namespace feedline::fuse
