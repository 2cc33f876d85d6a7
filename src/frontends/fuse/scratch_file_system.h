#pragma once

#include "frontends/fuse/file_system.h"
#include "hub_cache/scratch_tree.h"

namespace feedline::fuse {

/// Serves the kernel's requests from a ScratchTree.
class ScratchFileSystem : public FileSystem {
 public:
  /// In the other parts of the mount, these operations give EROFS.
  static void add_operations(fuse_lowlevel_ops& all);

  void reply_error(fuse_req_t request, const Inode& inode, const Error& error) override;

 protected:
  ScratchFileSystem(Router& router, const MountContext& context, Cache& cache, InodeId root);

  hub_cache::ScratchTree tree_;  // NOLINT(readability-identifier-naming)

 private:
  struct stat current_attributes(InodeId id, const Inode& inode) override;
  void forget(fuse_req_t request, InodeId id, std::uint64_t count) override;

  // Each of these replies to the request, unless it returns an error.
  Result<> open(const InodeRequest& request, fuse_file_info* file) override;
  Result<> read(const InodeRequest& request, std::size_t size, off_t offset, fuse_file_info* file) override;
  Result<> read_link(const InodeRequest& request) override;
  Result<> create(const InodeRequest& request, const char* name, mode_t mode, fuse_file_info* file);
  Result<> make_folder(const InodeRequest& request, const char* name, mode_t mode);
  Result<> make_link(const InodeRequest& request, const char* name, const char* target);
  Result<> remove(const InodeRequest& request, const char* name);
  Result<> rename(const InodeRequest& request, const char* name, InodeId new_parent, const char* new_name,
                  unsigned flags);
  Result<> set_attributes(const InodeRequest& request, struct stat* wanted, int which, fuse_file_info* file);
  Result<> write(const InodeRequest& request, const char* bytes, std::size_t size, off_t offset,
                 fuse_file_info* file);

  Result<> reply_entry(fuse_req_t request, const LookupResult& lookup) const;
};

}  // namespace feedline::fuse
