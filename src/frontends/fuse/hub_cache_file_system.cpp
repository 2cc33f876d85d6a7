#include "frontends/fuse/hub_cache_file_system.h"

#include "hub_cache/tree_file.h"
#include "sources/huggingface/hub_responses.h"

namespace feedline::fuse {
namespace {

using hub_cache::CachePath;
using hub_cache::ScratchTree;
using PathKind = CachePath::Kind;

/// No snapshot's root has this name.
constexpr const char* kTopRootName = "top";

/// Each lookup of a snapshot keeps its sub-mount from being pruned.
constexpr Duration kSnapshotEntryTtl = 10s;

/// A client reads the ref that it has just written, however short the mount's TTL is.
constexpr Duration kMinWrittenRefLifetime = 10s;

constexpr const char* kAbsenceVersion = "absent";

/// Refs beneath these are in no listing of the Hub's, and need none.
constexpr std::array kRefFolders{"refs", "refs/pr", "refs/convert", "refs/heads", "refs/tags"};

std::string first_part_of(const std::string& path) {
  return path.substr(0, path.find('/'));
}

}  // namespace

Result<std::shared_ptr<HubCacheFileSystem>> HubCacheFileSystem::attach(
    Router& router, Cache& cache, std::unique_ptr<hub_cache::Repositories> repositories, Duration ttl) {
  const InodeId root = FL_TRY(
      router.context().inodes.add_lookup(kRootInode, {.name = kTopRootName, .kind = EntryKind::folder}));
  auto files = std::make_shared<HubCacheFileSystem>(router, cache, root, std::move(repositories), ttl);
  router.set_top_folder(root, files);
  return files;
}

HubCacheFileSystem::HubCacheFileSystem(Router& router, Cache& cache, InodeId root,
                                       std::unique_ptr<hub_cache::Repositories> repositories, Duration ttl)
    : ScratchFileSystem(router, router.context(), cache, root),
      ttl_(ttl),
      repositories_(std::move(repositories)),
      snapshots_(router, router.context(), root, *repositories_) {
  repositories_->follow("mount " + ScratchTree::folder_name_of(inodes_),
                        std::bind_front(&SnapshotMounts::has_open_files, &snapshots_));
}

HubCacheFileSystem::~HubCacheFileSystem() {
  repositories_.reset();  // Its views call `snapshots_`.
}

Result<LookupResult> HubCacheFileSystem::find(InodeId parent, const Inode& inode, const std::string& name,
                                              const Cancel& cancel) {
  const std::string path = inode.prefix() + name;
  const Lookup lookup{.parent = parent,
                      .name = name,
                      .repository_folder = first_part_of(path),
                      .path = hub_cache::parse_cache_path(path),
                      .cancel = cancel};
  const bool is_ref = lookup.path.kind == PathKind::ref;
  LookupResult found = tree_.look_up(inodes_.child(parent, name));
  if (found.id != 0 && (ScratchTree::is_generated(found.entry) ||
                        (is_ref && found.entry.kind == EntryKind::file && !is_recent_ref(lookup, found)))) {
    Result<LookupResult> generated = generate(lookup);
    // A client may have written the ref of a repository that only its own token can read.
    if (generated && generated->id == 0 && !ScratchTree::is_generated(found.entry)) {
      generated = found;
    } else {
      tree_.forget(found.id, 1);
    }
    found = FL_TRY(std::move(generated));
  } else if (found.id == 0) {
    found = FL_TRY(generate(lookup));
  }
  // Each use of a ref has to be seen, since it keeps the branch at its commit.
  found.valid_for = is_ref ? 0s : (found.id == 0 ? ttl_ : found.valid_for);
  return found;
}

Result<LookupResult> HubCacheFileSystem::generate(const Lookup& lookup) {
  const CachePath& path = lookup.path;
  if (path.kind == PathKind::repository) {
    return FL_TRY(repositories_->may_exist(path.repository, lookup.cancel)) ? generate_folder(lookup)
                                                                            : LookupResult();
  }
  if (path.kind == PathKind::folder) {
    return generate_folder(lookup);
  }
  if (path.kind == PathKind::ref) {
    return generate_ref(lookup);
  }
  // A lookup inside a snapshot comes here only if a client has made that folder.
  if (path.kind == PathKind::other || (path.kind == PathKind::snapshot && !path.rest.empty())) {
    return LookupResult();
  }
  const auto [root, view] = FL_TRY(snapshots_.open(lookup.repository_folder, path.commit, lookup.cancel));
  if (!view) {
    return LookupResult();
  }
  if (path.kind == PathKind::snapshot) {
    return look_up_snapshot(root, path.commit);
  }
  return path.kind == PathKind::tree ? generate_tree(lookup, *view) : generate_absence(lookup, *view);
}

Result<LookupResult> HubCacheFileSystem::generate_folder(const Lookup& lookup) {
  return tree_.make(lookup.parent, {.name = lookup.name, .kind = EntryKind::folder});
}

Result<LookupResult> HubCacheFileSystem::generate_ref(const Lookup& lookup) {
  const CachePath& path = lookup.path;
  if (std::ranges::contains(kRefFolders, path.rest)) {
    return generate_folder(lookup);
  }
  std::string commit = FL_TRY(repositories_->resolve_ref(path.repository, path.rest, lookup.cancel));
  if (!commit.empty()) {
    return tree_.generate(lookup.parent, lookup.name, commit, [&] { return commit; });
  }
  return FL_TRY(repositories_->has_refs_in(path.repository, path.rest, lookup.cancel))
             ? generate_folder(lookup)
             : LookupResult();
}

/// A missing name may be meant as a file or as a folder. One with no dot is left for the client to make.
Result<LookupResult> HubCacheFileSystem::generate_absence(const Lookup& lookup, View& snapshot) {
  if (lookup.path.rest.empty()) {
    return generate_folder(lookup);
  }
  const std::optional<ListingEntry> entry =
      FL_TRY(snapshot.catalog().look_up(std::string(parent_prefix(lookup.path.rest)), lookup.name,
                                        lookup.cancel))
          .entry;
  if (entry) {
    return entry->kind == EntryKind::folder ? generate_folder(lookup) : LookupResult();
  }
  return lookup.name.contains('.')
             ? tree_.generate(lookup.parent, lookup.name, kAbsenceVersion, [] { return ""; })
             : LookupResult();
}

Result<LookupResult> HubCacheFileSystem::generate_tree(const Lookup& lookup, View& snapshot) {
  Result<LookupResult> generated = tree_.generate(lookup.parent, lookup.name, lookup.path.commit, [&] {
    return hub_cache::make_tree_file(snapshot, lookup.cancel);
  });
  const bool is_left_out =
      failed_as(generated, ErrorKind::too_large) || failed_as(generated, ErrorKind::no_space);
  return is_left_out ? LookupResult() : generated;
}

LookupResult HubCacheFileSystem::look_up_snapshot(InodeId root, const std::string& commit) {
  if (!inodes_.add_lookup_by_id(root)) {
    return {};
  }
  return {.id = root, .entry = {.name = commit, .kind = EntryKind::folder}, .valid_for = kSnapshotEntryTtl};
}

bool HubCacheFileSystem::is_recent_ref(const Lookup& lookup, const LookupResult& written) {
  if (WallClock::now() - written.entry.modified < std::max(ttl_, kMinWrittenRefLifetime)) {
    return true;
  }
  repositories_->refresh_ref(lookup.path.repository, lookup.path.rest);
  return false;
}

Result<> HubCacheFileSystem::list(const InodeRequest& request, std::uint64_t after, const FolderSink& sink) {
  const std::string prefix = request.inode.prefix();
  const CachePath path = hub_cache::parse_cache_path(trim(prefix, "/"));
  const InodeId held = after <= ListingPage::kReservedPositions ? FL_TRY(fill_folder(request, path)) : 0;
  struct Child {
    InodeId id;
    std::string name;
    bool is_snapshot = false;
  };
  std::map<std::uint64_t, Child> children;
  if (path.kind == PathKind::folder && path.rest == hub_cache::kSnapshotsFolder) {
    for (const auto& [commit, root] : snapshots_.roots_in(first_part_of(prefix))) {
      children[Listing::position_of(commit)] = {.id = root, .name = commit, .is_snapshot = true};
    }
  }
  for (const auto& [id, entry] : tree_.entries_in(request.id)) {
    children[Listing::position_of(entry.name)] = {.id = id, .name = entry.name};
  }
  for (auto next = children.upper_bound(after); next != children.end() && sink.has_room(next->second.name);
       ++next) {
    const auto& [position, child] = *next;
    LookupResult lookup =
        child.is_snapshot ? look_up_snapshot(child.id, child.name) : tree_.look_up(child.id);
    lookup.valid_for = 0s;  // Only `find` knows how long each kind of name lasts.
    if (lookup.id != 0) {
      sink.add(lookup, position);
    }
  }
  tree_.forget(held, 1);
  return {};
}

Result<InodeId> HubCacheFileSystem::fill_folder(const InodeRequest& request, const CachePath& path) {
  const Cancel cancel = cancel_for(request);
  if (path.kind == PathKind::repository) {
    for (const char* name : hub_cache::kRepositoryFolders) {
      tree_.forget(FL_TRY(find(request.id, request.inode, name, cancel)).id, 1);
    }
  }
  // Until a client has asked for some revision, a repository shows its default branch.
  const std::string folder = first_part_of(request.inode.prefix());
  const bool has_refs = path.rest == hub_cache::kRefsFolder;
  if (path.kind != PathKind::folder || (!has_refs && path.rest != hub_cache::kSnapshotsFolder) ||
      !tree_.entries_in(request.id).empty() || (!has_refs && !snapshots_.roots_in(folder).empty())) {
    return {};
  }
  const std::string commit = FL_TRY(repositories_->resolve_ref(path.repository, hub::kDefaultBranch, cancel));
  if (commit.empty()) {
    return {};
  }
  FL_TRY(snapshots_.open(folder, commit, cancel));
  return has_refs ? FL_TRY(find(request.id, request.inode, hub::kDefaultBranch, cancel)).id : 0;
}

}  // namespace feedline::fuse
