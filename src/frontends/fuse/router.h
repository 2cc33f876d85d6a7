// Finds the file system that handles an inode. A mount shows one source, or a folder for each named source,
// or whichever source has a certain name at present, or the whole Hub. Each source is a sub-mount, and in all
// but the first layout it has a root inode of its own. A sub-mount that is replaced or removed stays until
// the kernel has forgotten its files.
#pragma once

#include <array>
#include <map>

#include "base/mutex.h"
#include "frontends/fuse/file_system.h"
#include "write/workspace.h"

namespace feedline::fuse {

class SourceFileSystem;

struct MountedSource {
  std::shared_ptr<View> view;
  std::shared_ptr<writing::Workspace> workspace;  ///< Null if it is read-only.
};

struct SubMount {
  InodeId root = kRootInode;
  std::string name;
  std::string id;  ///< Distinguishes the source from others that have had its name.
  MountedSource source;
  std::shared_ptr<SourceFileSystem> file_system;
};

/// The router is the user data of the libfuse session. Thread-safe.
class Router {
 public:
  /// What the top of the mount shows: one fixed source, a folder for each named source, the source that
  /// has one name, or the whole Hub.
  enum class Layout : std::uint8_t { one_source, all_names, one_name, whole_hub };

  /// The features that the mount uses. Those that the kernel lacks are turned off at INIT, before any other
  /// request.
  struct Features {
    bool writable = false;
    bool skip_opens = false;  ///< The kernel sends no opens. That rules out passthrough.
    bool passthrough = false;
    bool direct_writes = true;
    bool expire_only = true;    ///< A notification can expire a name without dropping it.
    bool has_owners = false;    ///< Each file has an owner of its own. Otherwise all are the daemon's user's.
    bool shared_locks = false;  ///< Locks hold across a cluster. Otherwise they are left to the kernel.
  };

  struct Route {
    std::shared_ptr<FileSystem> file_system;
    InodeId id = 0;
    Inode inode;
  };

  using SubMountList = std::vector<std::shared_ptr<const SubMount>>;

  Router(const FileSystem::MountContext& context, Layout layout, Features features);

  [[nodiscard]] fuse_lowlevel_ops operations() const;
  [[nodiscard]] const Features& features() const { return features_; }
  [[nodiscard]] Layout layout() const { return layout_; }

  [[nodiscard]] const FileSystem::MountContext& context() const { return context_; }

  /// Makes `root` the top of the mount, and has `files` serve it and all beneath it. Call it before the first
  /// request.
  void set_top_folder(InodeId root, std::shared_ptr<FileSystem> files);

  /// Nothing for an inode that is gone.
  std::optional<Route> route(InodeId id);

  /// If one sub-mount fills the whole mount, the kernel knows its root by the ID of the mount's root.
  [[nodiscard]] InodeId for_kernel(InodeId id) const { return id == top_root_ ? kRootInode : id; }

  void add(InodeId root, std::string name, std::string id, MountedSource source);
  void remove(InodeId root);
  SubMountList sub_mounts();

  /// Atomically makes these the sub-mounts that names lead to.
  void set_visible(std::span<const InodeId> roots);

  /// The roots of the visible sub-mounts, by name.
  std::map<std::string, InodeId> visible_roots();

  // The kernel can't be asked which negative entries it has cached, so a change has to wait until they have
  // expired.
  static constexpr Duration kMaxNegativeEntryTtl = 1s;
  void record_negative_entry();
  [[nodiscard]] Instant negative_entries_expire() const { return negative_entries_expire_; }

 private:
  /// Every request needs `sub_mounts_`, which seldom changes. So the cores have copies, each with its own
  /// lock.
  struct alignas(64) RouteTable {
    Mutex mutex;  // Taken after mutex_.
    std::map<InodeId, std::weak_ptr<const SubMount>> sub_mounts FL_GUARDED_BY(mutex);
  };
  static constexpr std::size_t kRouteTables = 64;

  void init(fuse_conn_info& connection);
  std::shared_ptr<const SubMount> sub_mount_of(InodeId root);

  const FileSystem::MountContext context_;
  const Layout layout_;
  Features features_;
  std::shared_ptr<FileSystem> top_folder_;
  std::atomic<InodeId> top_root_ = kRootInode;  // The inode that the kernel sees as the mount's root.
  std::atomic<Instant> negative_entries_expire_;
  std::array<RouteTable, kRouteTables> route_tables_;

  Mutex mutex_;
  std::map<InodeId, std::shared_ptr<const SubMount>> sub_mounts_ FL_GUARDED_BY(mutex_);
  std::map<std::string, InodeId> visible_roots_ FL_GUARDED_BY(mutex_);
};

/// Calls a handler with the request's inode, and replies with the error if the handler fails.
template <auto Member, class Self = FileSystem, class... Arguments>
void dispatch(fuse_req_t request, InodeId id, Arguments... arguments) {
  const std::optional<Router::Route> route = static_cast<Router*>(fuse_req_userdata(request))->route(id);
  Self* self = route ? dynamic_cast<Self*>(route->file_system.get()) : nullptr;
  if (self == nullptr) {
    fuse_reply_err(request, route ? EROFS : ESTALE);
  } else if (const Result<> replied =
                 (self->*Member)({request, KernelRequest::current(), route->id, route->inode}, arguments...);
             !replied) {
    self->reply_error(request, route->inode, replied.error());
  }
}

}  // namespace feedline::fuse
