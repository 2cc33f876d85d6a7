#include "frontends/fuse/snapshot_mounts.h"

#include <ranges>

#include "base/log.h"
#include "frontends/fuse/kernel/kernel_messages.h"
#include "hub_cache/cache_layout.h"

namespace feedline::fuse {
namespace {

/// Each has a view, with a few threads and connections.
constexpr std::size_t kMaxIdleSnapshots = 64;
constexpr Duration kMinIdleTime = 1min;

std::pair<std::string, std::string> folder_and_commit_of(const std::string& root_name) {
  const std::size_t at = root_name.find('@');
  return {root_name.substr(0, at), root_name.substr(at + 1)};
}

std::string repository_of(const std::string& root_name) {
  return hub_cache::parse_cache_path(folder_and_commit_of(root_name).first).repository;
}

}  // namespace

SnapshotMounts::SnapshotMounts(Router& router, const FileSystem::MountContext& context, InodeId top,
                               hub_cache::Repositories& repositories)
    : router_(router),
      inodes_(context.inodes),
      notifier_(context.notifier),
      top_(top),
      repositories_(repositories) {
  for (const auto& [root, entry] : inodes_.children(kRootInode)) {
    if (root == top_) {
      continue;
    }
    const std::string commit = folder_and_commit_of(entry.name).second;
    if (auto view = repositories_.open_snapshot(repository_of(entry.name), entry.version, commit)) {
      add(entry.name, entry.version, {.root = root, .view = *std::move(view)});
    } else {
      log::warning("cannot show {}: {}", entry.name, view.error().message);
      inodes_.forget(root, UINT64_MAX);
    }
  }
}

Result<SnapshotMounts::Snapshot> SnapshotMounts::open(const std::string& folder, const std::string& commit,
                                                      const Cancel& cancel) {
  const std::string name = folder + '@' + commit;
  const auto opening = FL_TRY(openings_.lead(name, cancel));
  {
    const MutexLock lock(mutex_);
    if (const auto known = open_.find(name); known != open_.end()) {
      known->second.used = SteadyClock::now();
      return known->second.snapshot;
    }
  }
  const auto found = FL_TRY(repositories_.find_snapshot(repository_of(name), commit, cancel));
  if (!found) {
    return Snapshot();
  }
  // This lookup count keeps the root when the kernel forgets it.
  const ListingEntry entry{.name = name, .kind = EntryKind::folder, .version = found->revision};
  Snapshot snapshot{.root = FL_TRY(inodes_.add_lookup(kRootInode, entry)), .view = found->view};
  add(name, found->revision, snapshot);
  repositories_.record_load(repository_of(name), found->revision);
  return snapshot;
}

std::map<std::string, InodeId> SnapshotMounts::roots_in(const std::string& folder) {
  std::map<std::string, InodeId> roots;
  const MutexLock lock(mutex_);
  for (const auto& [name, open] : open_) {
    if (const auto [its_folder, commit] = folder_and_commit_of(name); its_folder == folder) {
      roots[commit] = open.snapshot.root;
    }
  }
  return roots;
}

bool SnapshotMounts::has_open_files(const std::string& repository) {
  std::set<InodeId> busy_roots;
  inodes_.for_each_open([&](InodeId, const Inode& inode) {
    if (inode.opens.cached + inode.opens.passthrough > 0) {
      busy_roots.insert(inode.root);
    }
  });
  const MutexLock lock(mutex_);
  return std::ranges::any_of(open_ | std::views::values, [&](const OpenSnapshot& open) {
    return open.repository == repository && busy_roots.contains(open.snapshot.root);
  });
}

Router::SubMountList SnapshotMounts::prune() {
  Router::SubMountList pruned;
  const MutexLock lock(mutex_);
  if (open_.size() <= kMaxIdleSnapshots) {
    return pruned;
  }
  Router::SubMountList oldest = router_.sub_mounts();
  std::erase_if(oldest,
                [&](const auto& sub_mount) FL_REQUIRES(mutex_) { return !open_.contains(sub_mount->name); });
  const auto used = [&](const auto& sub_mount) FL_REQUIRES(mutex_) { return open_.at(sub_mount->name).used; };
  std::ranges::sort(oldest, {}, used);
  oldest.resize(oldest.size() - kMaxIdleSnapshots);
  for (const auto& sub_mount : oldest) {
    if (SteadyClock::now() - used(sub_mount) < kMinIdleTime) {
      break;
    }
    if (inodes_.lookups(sub_mount->root) > 1 || !inodes_.children(sub_mount->root).empty()) {
      const auto [folder, commit] = folder_and_commit_of(sub_mount->name);
      const InodeId parent = inodes_.at_path(top_, join_path(folder, hub_cache::kSnapshotsFolder));
      notifier_.send(drop_name_notification(parent, commit), dont_wait);
      continue;
    }
    router_.remove(sub_mount->root);
    inodes_.forget(sub_mount->root, UINT64_MAX);
    open_.erase(sub_mount->name);
    pruned.push_back(sub_mount);
  }
  return pruned;
}

void SnapshotMounts::add(const std::string& name, const std::string& revision, const Snapshot& snapshot) {
  router_.add(snapshot.root, name, revision, {.view = snapshot.view});
  const MutexLock lock(mutex_);
  open_[name] = {.repository = repository_of(name), .snapshot = snapshot, .used = SteadyClock::now()};
}

}  // namespace feedline::fuse
