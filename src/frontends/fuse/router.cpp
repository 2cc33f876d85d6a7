#include "frontends/fuse/router.h"

#include <ranges>

#include "frontends/fuse/read_only_files.h"
#include "frontends/fuse/takeover.h"
#include "frontends/fuse/top_folder.h"
#include "frontends/fuse/writable_files.h"

namespace feedline::fuse {

Router::Router(FileSystem::Parts parts, Layout layout, Features features)
    : parts_(std::move(parts)),
      layout_(layout),
      features_(features),
      top_(std::make_shared<TopFolder>(*this, parts_)) {
  note_absence();
}

fuse_lowlevel_ops Router::operations() const {
  fuse_lowlevel_ops all = FileSystem::operations();
  all.init = [](void* self, fuse_conn_info* connection) { static_cast<Router*>(self)->init(*connection); };
  if (features_.writable) {
    WritableFiles::add_operations(all);
  }
  if (features_.shared_locks) {
    SourceFiles::add_lock_operations(all);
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

std::optional<Router::Route> Router::route(NodeId id) {
  id = id == kRootNode ? filling_.load() : id;
  std::optional<Node> node = parts_.nodes.find(id);
  if (!node) {
    return std::nullopt;
  }
  const MutexLock lock(mutex_);
  const auto branch = branches_.find(node->root);
  if (branch == branches_.end()) {
    return id == kRootNode ? std::optional(Route{.files = top_, .id = id, .node = *std::move(node)})
                           : std::nullopt;
  }
  return Route{.files = {branch->second, branch->second->files.get()}, .id = id, .node = *std::move(node)};
}

void Router::add(NodeId root, std::string name, std::string id, Backing backing) {
  std::shared_ptr<SourceFiles> files;
  if (backing.workspace) {
    files = std::make_shared<WritableFiles>(*this, parts_, *backing.view, root, *backing.workspace);
  } else {
    files = std::make_shared<ReadOnlyFiles>(*this, parts_, *backing.view, root);
  }
  const MutexLock lock(mutex_);
  branches_[root] = std::make_shared<const Branch>(root, std::move(name), std::move(id), std::move(backing),
                                                   std::move(files));
}

void Router::remove(NodeId root) {
  const MutexLock lock(mutex_);
  branches_.erase(root);
}

Router::Branches Router::branches() {
  const MutexLock lock(mutex_);
  return branches_ | std::views::values | std::ranges::to<Branches>();
}

void Router::show(std::span<const NodeId> roots) {
  const MutexLock lock(mutex_);
  shown_.clear();
  for (const NodeId root : roots) {
    shown_[branches_.at(root)->name] = root;
  }
  for (const auto& [root, branch] : branches_) {
    branch->files->set_retired(!std::ranges::contains(roots, root));
  }
  filling_ = layout_ == Layout::one_name && !roots.empty() ? roots.front() : kRootNode;
}

std::map<std::string, NodeId> Router::shown() {
  const MutexLock lock(mutex_);
  return shown_;
}

void Router::note_absence() {
  absences_expire_ = SteadyClock::now() + kMaxAbsence + FileSystem::kTick;
}

}  // namespace feedline::fuse
