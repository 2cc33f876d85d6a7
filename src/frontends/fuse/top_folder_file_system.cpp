#include "frontends/fuse/top_folder_file_system.h"

#include "frontends/fuse/router.h"

namespace feedline::fuse {
namespace {

/// The kernel is notified of each change. This only limits the life of a reply that races with a
/// notification.
constexpr Duration kRootEntryTtl = 1s;

}  // namespace

Result<LookupResult> TopFolderFileSystem::find(InodeId /*parent*/, const Inode& /*inode*/,
                                               const std::string& name, const Cancel& /*cancel*/) {
  const auto all = roots();
  const auto root = all.find(Listing::position_of(name));
  return root != all.end() && root->second.second == name ? look_up_root(root->second.first, name)
                                                          : LookupResult();
}

Result<> TopFolderFileSystem::list(const InodeRequest& /*request*/, std::uint64_t after,
                                   const FolderSink& sink) {
  const auto all = roots();
  for (auto root = all.upper_bound(after); root != all.end() && sink.has_room(root->second.second); ++root) {
    if (const LookupResult lookup = look_up_root(root->second.first, root->second.second); lookup.id != 0) {
      sink.add(lookup, root->first);
    }
  }
  return {};
}

std::map<std::uint64_t, std::pair<InodeId, std::string>> TopFolderFileSystem::roots() {
  std::map<std::uint64_t, std::pair<InodeId, std::string>> found;
  for (const auto& [name, root] : router_.visible_roots()) {
    if (router_.layout() == Router::Layout::all_names) {
      found[Listing::position_of(name)] = {root, name};
    }
  }
  return found;
}

LookupResult TopFolderFileSystem::look_up_root(InodeId root, const std::string& name) {
  std::optional<Inode> inode = inodes_.find(root);
  if (!inode || !inodes_.add_lookup_by_id(root)) {
    return {};
  }
  inode->entry.name = name;
  return {.id = root, .entry = std::move(inode->entry), .valid_for = kRootEntryTtl};
}

}  // namespace feedline::fuse
