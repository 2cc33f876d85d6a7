#include "frontends/fuse/sub_mounts.h"

#include <ranges>
#include <set>

#include "base/log.h"
#include "frontends/fuse/kernel/kernel_messages.h"

namespace feedline::fuse {
namespace {

/// If a notification times out, the name still expires by itself.
constexpr Duration kNotificationTimeout = 5s;

}  // namespace

void SubMounts::recover(const SourceOpener& open) {
  std::vector<InodeId> visible;
  for (const auto& [root, entry] : inodes_.children(kRootInode)) {
    Result<MountedSource> source = open(entry.version, root);
    if (!source) {
      log::warning("cannot show {}: {}", entry.name, source.error().message);
      remove(root);
      continue;
    }
    router_.add(root, entry.name, entry.version, *std::move(source));
    if (inodes_.child(kRootInode, entry.name) == root) {
      visible.push_back(root);
    }
  }
  router_.set_visible(visible);
}

Result<Instant> SubMounts::update(std::span<const SourceName> names, const SourceOpener& open) {
  const std::map<std::string, InodeId> before = router_.visible_roots();
  Result<> result;
  std::vector<InodeId> roots;
  for (const SourceName& name : names) {
    if (const Result<InodeId> root = find_or_add(name, open)) {
      roots.push_back(*root);
    } else {
      result = std::unexpected(with_context(name.name)(root.error()));
    }
  }
  router_.set_visible(roots);
  for (const auto& [name, root] : before) {
    if (!std::ranges::contains(roots, root)) {
      inodes_.unlink_name(root);
      drop_kernel_names(name, root);
    }
  }
  // In the top folder of the layout `all_names`, the kernel caches no negative entries.
  const bool has_negative_entries =
      router_.layout() == Router::Layout::one_name && router_.visible_roots() != before;
  return result.transform(
      [&] { return has_negative_entries ? router_.negative_entries_expire() : Instant(); });
}

Router::SubMountList SubMounts::prune() {
  Router::SubMountList pruned;
  const std::map<std::string, InodeId> visible = router_.visible_roots();
  std::set<InodeId> lingering;
  for (const auto& sub_mount : router_.sub_mounts()) {
    if (std::ranges::contains(visible | std::views::values, sub_mount->root)) {
      continue;
    }
    // The router and this loop each hold a reference, and so does any request in progress.
    if (sub_mount.use_count() <= 2 && inodes_.lookups(sub_mount->root) <= 1 &&
        inodes_.children(sub_mount->root).empty()) {
      remove(sub_mount->root);
      pruned.push_back(sub_mount);
    } else {
      lingering.insert(sub_mount->root);
    }
  }
  // The kernel would cache the name of a file that was in use, and so retain its source, until memory runs
  // short.
  for (const InodeId root : lingering) {
    inodes_.for_each_on_path(root, "", [&](InodeId, const Inode& inode) {
      notifier_.send(drop_name_notification(inode.parent, inode.entry.name), dont_wait);
    });
  }
  return pruned;
}

/// A root gets one extra lookup count, so that it stays when the kernel forgets it.
Result<InodeId> SubMounts::find_or_add(const SourceName& name, const SourceOpener& open) {
  for (const auto& sub_mount : router_.sub_mounts()) {
    if (sub_mount->id == name.id && inodes_.child(kRootInode, name.name) == sub_mount->root) {
      return sub_mount->root;
    }
  }
  const InodeId root = FL_TRY(
      inodes_.add_lookup(kRootInode, {.name = name.name, .kind = EntryKind::folder, .version = name.id}));
  Result<MountedSource> source = open(name.id, root);
  if (!source) {
    remove(root);
    return std::unexpected(source.error());
  }
  router_.add(root, name.name, name.id, *std::move(source));
  return root;
}

void SubMounts::remove(InodeId root) {
  router_.remove(root);
  inodes_.forget(root, UINT64_MAX);
}

void SubMounts::drop_kernel_names(const std::string& name, InodeId old_root) {
  const Cancel timeout = cancel_after(kNotificationTimeout);
  if (router_.layout() == Router::Layout::all_names) {
    notifier_.send(drop_name_notification(kRootInode, name), timeout);
    return;
  }
  for (const auto& [id, entry] : inodes_.children(old_root)) {
    notifier_.send(drop_name_notification(kRootInode, entry.name), timeout);
  }
}

}  // namespace feedline::fuse
