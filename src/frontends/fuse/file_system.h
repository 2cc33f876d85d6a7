#pragma once

#include "disk_cache/disk_cache.h"
#include "frontends/fuse/kernel_notifier.h"
#include "frontends/fuse/kernel_request.h"
#include "frontends/fuse/replies.h"
#include "inodes/inode_table.h"

namespace feedline::cluster {
class Cluster;
}

namespace feedline::fuse {

class Router;

/// A request of the kernel, with the inode that it is about. libfuse's functions take it as a `fuse_req_t`.
struct InodeRequest {
  fuse_req_t handle;
  KernelRequest& kernel;
  InodeId id;
  const Inode& inode;

  operator fuse_req_t() const { return handle; }  // NOLINT(*-explicit-constructor)
};

/// Handles the requests that every part of a mount supports: lookups, attributes and listings. Thread-safe.
class FileSystem {
 public:
  struct MountContext {
    DiskCache& disk_cache;
    cluster::Cluster* cluster;  ///< Null unless the daemon is a member of a cluster.
    InodeTable& inodes;
    KernelNotifier& notifier;
  };

  /// The kernel measures timeouts in ticks of up to this length, and rounds up.
  static constexpr Duration kKernelTick = 20ms;

  FileSystem(FileSystem&&) = delete;
  virtual ~FileSystem() = default;

  /// For a libfuse session whose user data is a Router.
  static fuse_lowlevel_ops operations();

  /// Once a source has lost its name, the kernel is told not to cache any more of its entries.
  void set_unlinked(bool unlinked) { unlinked_ = unlinked; }

  virtual void reply_error(fuse_req_t request, const Inode& inode, const Error& error);

 protected:
  /// `file_mode` is the mode of a file for which the source stores none.
  FileSystem(Router& router, const MountContext& context, mode_t file_mode);

  virtual Result<LookupResult> find(InodeId parent, const Inode& inode, const std::string& name,
                                    const Cancel& cancel) = 0;
  virtual Result<> list(const InodeRequest& request, std::uint64_t after, const FolderSink& sink) = 0;
  virtual struct stat current_attributes(InodeId id, const Inode& inode);

  // Each of these replies to the request, unless it returns an error. The defaults are for a file system that
  // has only folders, and for files that need no closing.
  virtual Result<> open(const InodeRequest& request, fuse_file_info* file);
  virtual Result<> read(const InodeRequest& request, std::size_t size, off_t offset, fuse_file_info* file);
  virtual Result<> read_link(const InodeRequest& request);
  virtual Result<> close(const InodeRequest& request, fuse_file_info* file);

  /// Is called before the kernel gets an inode's attributes or opens a folder. If the inode's name no longer
  /// leads to it, the reply is ESTALE, at which the kernel looks the path up again.
  virtual Result<bool> is_outdated(const InodeRequest& /*request*/) { return false; }

  struct Space {
    std::uint64_t total_bytes = 0;
    std::uint64_t free_bytes = 0;
  };
  virtual Space space();
  virtual void forget(fuse_req_t request, InodeId id, std::uint64_t count);

  static Cancel cancel_for(const InodeRequest& request) { return request.kernel.cancel(); }
  [[nodiscard]] struct stat attributes_of(InodeId id, const ListingEntry& entry) const;
  [[nodiscard]] fuse_entry_param entry_reply_for(const LookupResult& lookup) const;

  // NOLINTBEGIN(readability-identifier-naming)
  Router& router_;
  InodeTable& inodes_;
  KernelNotifier& notifier_;
  // NOLINTEND(readability-identifier-naming)

 private:
  static void forget_inode(fuse_req_t request, InodeId id, std::uint64_t count);

  Result<> look_up(const InodeRequest& request, const char* name);
  Result<> get_attributes(const InodeRequest& request, fuse_file_info* file);
  Result<> open_folder(const InodeRequest& request, fuse_file_info* file);
  Result<> read_folder(const InodeRequest& request, std::size_t size, off_t offset, fuse_file_info* file);
  Result<> statfs(const InodeRequest& request);

  DiskCache& disk_cache_;
  const mode_t file_mode_;
  std::atomic<bool> unlinked_ = false;
};

}  // namespace feedline::fuse
