#include "frontends/fuse/router.h"

#include <ranges>

#include "frontends/fuse/read_only_file_system.h"
#include "frontends/fuse/resumable_session.h"
#include "frontends/fuse/top_folder_file_system.h"
#include "frontends/fuse/writable_file_system.h"

namespace feedline::fuse {

Router::Router(FileSystem::MountContext context, Layout layout, Features features)
    : context_(std::move(context)),
      layout_(layout),
      features_(features),
      top_folder_(std::make_shared<TopFolderFileSystem>(*this, context_)) {
  record_negative_entry();
}

fuse_lowlevel_ops Router::operations() const {
  fuse_lowlevel_ops all = FileSystem::operations();
  all.init = [](void* self, fuse_conn_info* connection) { static_cast<Router*>(self)->init(*connection); };
  if (features_.writable) {
    WritableFileSystem::add_operations(all);
  }
  if (features_.shared_locks) {
    SourceFileSystem::add_lock_operations(all);
  }
  return all;
}

void Router::init(fuse_conn_info& connection) {
  set_common_features(connection);
  features_.skip_opens = features_.skip_opens && (connection.capable_ext & FUSE_CAP_NO_OPEN_SUPPORT) != 0;
  features_.passthrough = features_.passthrough && !features_.skip_opens &&
                          fuse_set_feature_flag(&connection, FUSE_CAP_PASSTHROUGH);
  features_.direct_writes = (connection.capable_ext & FUSE_CAP_DIRECT_IO_ALLOW_MMAP) != 0;
  if (features_.writable) {
    fuse_set_feature_flag(&connection, FUSE_CAP_ATOMIC_O_TRUNC);
  }
}

std::optional<Router::Route> Router::route(InodeId id) {
  id = id == kRootInode ? top_root_.load() : id;
  std::optional<Inode> inode = context_.inodes.find(id);
  if (!inode) {
    return std::nullopt;
  }
  const MutexLock lock(mutex_);
  const auto sub_mount = sub_mounts_.find(inode->root);
  if (sub_mount == sub_mounts_.end()) {
    return id == kRootInode ? std::optional(Route{top_folder_, id, *std::move(inode)}) : std::nullopt;
  }
  return Route{{sub_mount->second, sub_mount->second->file_system.get()}, id, *std::move(inode)};
}

void Router::add(InodeId root, std::string name, std::string id, MountedSource source) {
  std::shared_ptr<SourceFileSystem> file_system;
  if (source.workspace) {
    file_system =
        std::make_shared<WritableFileSystem>(*this, context_, *source.view, root, *source.workspace);
  } else {
    file_system = std::make_shared<ReadOnlyFileSystem>(*this, context_, *source.view, root);
  }
  const MutexLock lock(mutex_);
  sub_mounts_[root] = std::make_shared<const SubMount>(root, std::move(name), std::move(id),
                                                       std::move(source), std::move(file_system));
}

void Router::remove(InodeId root) {
  const MutexLock lock(mutex_);
  sub_mounts_.erase(root);
}

Router::SubMountList Router::sub_mounts() {
  const MutexLock lock(mutex_);
  return sub_mounts_ | std::views::values | std::ranges::to<SubMountList>();
}

void Router::set_visible(std::span<const InodeId> roots) {
  const MutexLock lock(mutex_);
  visible_roots_.clear();
  for (const InodeId root : roots) {
    visible_roots_[sub_mounts_.at(root)->name] = root;
  }
  for (const auto& [root, sub_mount] : sub_mounts_) {
    sub_mount->file_system->set_unlinked(!std::ranges::contains(roots, root));
  }
  top_root_ = layout_ == Layout::one_name && !roots.empty() ? roots.front() : kRootInode;
}

std::map<std::string, InodeId> Router::visible_roots() {
  const MutexLock lock(mutex_);
  return visible_roots_;
}

void Router::record_negative_entry() {
  negative_entries_expire_ = SteadyClock::now() + kMaxNegativeEntryTtl + FileSystem::kKernelTick;
}

}  // namespace feedline::fuse
