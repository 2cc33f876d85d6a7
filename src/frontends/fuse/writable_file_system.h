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
  static constexpr std::uint64_t kRememberedStaleOpens = 256;

  using MakeName = std::function<Result<LookupResult>()>;

  Result<LookupResult> find(InodeId parent, const Inode& inode, const std::string& name,
                            const Cancel& cancel) override;
  Result<> list(const InodeRequest& request, std::uint64_t after, const FolderSink& sink) override;
  Result<std::vector<Slice>> read_slices(const InodeRequest& request, std::uint64_t offset,
                                         std::uint64_t size) override;
  struct stat current_attributes(InodeId id, const Inode& inode) override;
  Space space() override;
  Result<> open(const InodeRequest& request, fuse_file_info* file) override;
  void release(const InodeRequest& request, const fuse_file_info& file) override;
  Result<> commit(const InodeRequest& request, const fuse_file_info& file) override;
  void on_replaced(InodeId id, const Cancel& cancel) override;

  // Each of these replies to the request, unless it returns an error.
  Result<> create(const InodeRequest& request, const char* name, mode_t mode, fuse_file_info* file);
  Result<> make_node(const InodeRequest& request, const char* name, mode_t mode, dev_t device);
  Result<> make_folder(const InodeRequest& request, const char* name, mode_t mode);
  Result<> make_link(const InodeRequest& request, const char* name, const char* target);
  Result<> make_hard_link(const InodeRequest& request, InodeId original, const char* name);
  Result<> remove(const InodeRequest& request, const char* name);
  Result<> remove_folder(const InodeRequest& request, const char* name);
  Result<> rename(const InodeRequest& request, const char* name, InodeId new_parent, const char* new_name,
                  unsigned flags);
  Result<> set_attributes(const InodeRequest& request, struct stat* wanted, int which, fuse_file_info* file);
  Result<> write(const InodeRequest& request, const char* bytes, std::size_t size, off_t offset,
                 fuse_file_info* file);
  Result<> allocate(const InodeRequest& request, int mode, off_t offset, off_t length, fuse_file_info* file);
  Result<> sync(const InodeRequest& request, int only_data, fuse_file_info* file);

  Result<> reply_created(fuse_req_t request, const Result<LookupResult>& lookup) const;
  Result<> store(const InodeRequest& request, std::string_view bytes, off_t offset,
                 const fuse_file_info& file);
  Result<> resize(InodeId id, std::uint64_t size, const fuse_file_info* file,
                  const writing::RequestContext& caller);
  /// Returns whether it has opened the file and replied.
  Result<bool> open_unchanged(const InodeRequest& request, fuse_file_info* file);

  /// Fails as `stale` if another member has closed a newer version of the file.
  Result<> check_is_latest(const InodeRequest& request);
  void commit_logs();
  [[nodiscard]] std::string prefix_of(const InodeRequest& request) const {
    return view_.root() + request.inode.prefix();
  }
  void init_handle(const InodeRequest& request, fuse_file_info& file, bool starts_empty) const;
  [[nodiscard]] bool is_shared_append(const fuse_file_info& file) const;
  [[nodiscard]] writing::RequestContext context_of(const InodeRequest& request) const;

  /// Like `context_of`, for a change that is about to begin. Fails if the caller has lost a lock that it
  /// held.
  Result<writing::RequestContext> checked_context_of(const InodeRequest& request);

  /// Has `make_name` create a name that must not exist yet on any member of the cluster.
  Result<LookupResult> create_exclusively(const InodeRequest& request, const char* name,
                                          const writing::RequestContext& caller, const MakeName& make_name);
  Result<LookupResult> create_file(const InodeRequest& request, const char* name, mode_t mode,
                                   bool is_exclusive);

  writing::Workspace& workspace_;
  writing::FileOps& file_ops_;

  Mutex stale_opens_mutex_;
  Lru<bool> stale_opens_ FL_GUARDED_BY(stale_opens_mutex_){kRememberedStaleOpens};  // By thread and key.

  PeriodicTask log_committer_;
};

}  // namespace feedline::fuse
