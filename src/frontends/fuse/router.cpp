#include "frontends/fuse/router.h"

#include <sched.h>

#include <ranges>

#include "frontends/fuse/read_only_file_system.h"
#include "frontends/fuse/resumable_session.h"
#include "frontends/fuse/scratch_file_system.h"
#include "frontends/fuse/top_folder_file_system.h"
#include "frontends/fuse/writable_file_system.h"

namespace feedline::fuse {

Router::Router(const FileSystem::MountContext& context, Layout layout, Features features)
    : context_(context),
      layout_(layout),
      features_(features),
      top_folder_(std::make_shared<TopFolderFileSystem>(*this, context_)) {
  record_negative_entry();
}

fuse_lowlevel_ops Router::operations() const {
  fuse_lowlevel_ops all = FileSystem::operations();
  all.init = [](void* self, fuse_conn_info* connection) { static_cast<Router*>(self)->init(*connection); };
  if (layout_ == Layout::whole_hub) {
    ScratchFileSystem::add_operations(all);
  } else if (features_.writable) {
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
  features_.direct_writes =
      features_.direct_writes && (connection.capable_ext & FUSE_CAP_DIRECT_IO_ALLOW_MMAP) != 0;
  if (features_.writable) {
    fuse_set_feature_flag(&connection, FUSE_CAP_ATOMIC_O_TRUNC);
  }
  // With shared locks, an append goes wherever the file ends by then. So the pieces of a large one must come
  // in order, which those of asynchronous direct I/O don't.
  if (features_.shared_locks) {
    fuse_unset_feature_flag(&connection, FUSE_CAP_ASYNC_DIO);
  }
}

void Router::set_top_folder(InodeId root, std::shared_ptr<FileSystem> files) {
  top_root_ = root;
  top_folder_ = std::move(files);
}

std::optional<Router::Route> Router::route(InodeId id) {
  id = id == kRootInode ? top_root_.load() : id;
  std::optional<Inode> inode = context_.inodes.find(id);
  if (!inode) {
    return std::nullopt;
  }
  std::shared_ptr<const SubMount> sub_mount = sub_mount_of(inode->root);
  if (!sub_mount) {
    const bool is_in_top = layout_ == Layout::whole_hub ? inode->root == top_root_ : id == kRootInode;
    return is_in_top ? std::optional(Route{top_folder_, id, *std::move(inode)}) : std::nullopt;
  }
  FileSystem* file_system = sub_mount->file_system.get();
  return Route{{std::move(sub_mount), file_system}, id, *std::move(inode)};
}

std::shared_ptr<const SubMount> Router::sub_mount_of(InodeId root) {
  RouteTable& table = route_tables_[static_cast<unsigned>(::sched_getcpu()) % kRouteTables];
  const MutexLock lock(table.mutex);
  const auto found = table.sub_mounts.find(root);
  return found != table.sub_mounts.end() ? found->second.lock() : nullptr;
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
  for (RouteTable& table : route_tables_) {
    const MutexLock table_lock(table.mutex);
    table.sub_mounts[root] = sub_mounts_[root];
  }
}

void Router::remove(InodeId root) {
  const MutexLock lock(mutex_);
  for (RouteTable& table : route_tables_) {
    const MutexLock table_lock(table.mutex);
    table.sub_mounts.erase(root);
  }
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
