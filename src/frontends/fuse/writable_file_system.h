#pragma once

#include "frontends/fuse/source_file_system.h"
#include "write/workspace.h"

namespace feedline::fuse {

/// Serves the kernel's requests from a workspace.
class WritableFileSystem final : public SourceFileSystem {
 public:
  WritableFileSystem(Router& router, const MountContext& context, View& view, InodeId root,
                     writing::Workspace& workspace);
  WritableFileSystem(WritableFileSystem&&) = delete;
  ~WritableFileSystem() override { workspace_.watch_names(nullptr); }

  /// In the read-only parts of the mount, these operations give EROFS.
  static void add_operations(fuse_lowlevel_ops& all);

 private:
  Result<LookupResult> find(InodeId parent, const Inode& inode, const std::string& name,
                            const Cancel& cancel) override;
  Result<> list(InodeId id, const Inode& inode, std::uint64_t after, const FolderSink& sink,
                const Cancel& cancel) override;
  Result<std::uint64_t> read_bytes(InodeId id, const Inode& inode, std::uint64_t offset, std::span<char> out,
                                   const Cancel& cancel) override;
  struct stat current_attributes(InodeId id, const Inode& inode) override;
  std::uint64_t free_bytes() override;
  Result<> open(fuse_req_t request, InodeId id, const Inode& inode, fuse_file_info* file) override;
  void release(fuse_req_t request, InodeId id, const fuse_file_info& file) override;
  Result<> commit(fuse_req_t request, InodeId id, const fuse_file_info& file) override;

  // Each of these replies to the request, unless it returns an error.
  Result<> create(fuse_req_t request, InodeId id, const Inode& inode, const char* name, mode_t mode,
                  fuse_file_info* file);
  Result<> make_node(fuse_req_t request, InodeId id, const Inode& inode, const char* name, mode_t mode,
                     dev_t device);
  Result<> make_folder(fuse_req_t request, InodeId id, const Inode& inode, const char* name, mode_t mode);
  Result<> make_link(fuse_req_t request, InodeId id, const Inode& inode, const char* name,
                     const char* target);
  Result<> remove(fuse_req_t request, InodeId id, const Inode& inode, const char* name);
  Result<> remove_folder(fuse_req_t request, InodeId id, const Inode& inode, const char* name);
  Result<> rename(fuse_req_t request, InodeId id, const Inode& inode, const char* name, InodeId new_parent,
                  const char* new_name, unsigned flags);
  Result<> set_attributes(fuse_req_t request, InodeId id, const Inode& inode, struct stat* wanted, int which,
                          fuse_file_info* file);
  Result<> write(fuse_req_t request, InodeId id, const Inode& inode, const char* bytes, std::size_t size,
                 off_t offset, fuse_file_info* file);
  Result<> allocate(fuse_req_t request, InodeId id, const Inode& inode, int mode, off_t offset, off_t length,
                    fuse_file_info* file);
  Result<> sync(fuse_req_t request, InodeId id, const Inode& inode, int only_data, fuse_file_info* file);

  Result<> reply_created(fuse_req_t request, const Result<LookupResult>& lookup) const;
  Result<> resize(InodeId id, std::uint64_t size, const fuse_file_info* file,
                  const writing::RequestContext& caller);
  void init_handle(fuse_file_info& file, bool starts_empty) const;
  [[nodiscard]] bool is_shared_append(const fuse_file_info& file) const;
  [[nodiscard]] writing::RequestContext context_of(fuse_req_t request) const;

  /// Like `context_of`, for a change that is about to begin. Fails if the caller has lost a lock that it
  /// held.
  Result<writing::RequestContext> checked_context_of(fuse_req_t request);

  /// Has `make_name` create a name that must not exist yet on any member of the cluster.
  Result<LookupResult> create_exclusively(const Inode& folder, const char* name,
                                          const writing::RequestContext& caller,
                                          const std::function<Result<LookupResult>()>& make_name);
  Result<LookupResult> create_file(fuse_req_t request, InodeId id, const Inode& inode, const char* name,
                                   mode_t mode, bool is_exclusive);

  writing::Workspace& workspace_;
};

}  // namespace feedline::fuse
