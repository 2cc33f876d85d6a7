#pragma once

#include "frontends/fuse/scratch_file_system.h"
#include "frontends/fuse/snapshot_mounts.h"
#include "hub_cache/cache_layout.h"

namespace feedline::fuse {

/// A mount of the whole Hub, but for the snapshots, which are sub-mounts. A name that a client has made hides
/// the one that the Hub would give.
class HubCacheFileSystem final : public ScratchFileSystem {
 public:
  /// Makes the router's mount show the Hub. `ttl` is how long a ref that a client has written counts.
  static Result<std::shared_ptr<HubCacheFileSystem>> attach(
      Router& router, Cache& cache, std::unique_ptr<hub_cache::Repositories> repositories, Duration ttl);

  HubCacheFileSystem(Router& router, Cache& cache, InodeId root,
                     std::unique_ptr<hub_cache::Repositories> repositories, Duration ttl);
  ~HubCacheFileSystem() override;

  Router::SubMountList prune() { return snapshots_.prune(); }

 private:
  /// A name that is being looked up.
  struct Lookup {
    InodeId parent;
    std::string name;
    std::string repository_folder;
    hub_cache::CachePath path;
    const Cancel& cancel;
  };

  Result<LookupResult> find(InodeId parent, const Inode& inode, const std::string& name,
                            const Cancel& cancel) override;
  Result<> list(const InodeRequest& request, std::uint64_t after, const FolderSink& sink) override;

  Result<LookupResult> generate(const Lookup& lookup);
  Result<LookupResult> generate_folder(const Lookup& lookup);
  Result<LookupResult> generate_ref(const Lookup& lookup);
  Result<LookupResult> generate_absence(const Lookup& lookup, View& snapshot);
  Result<LookupResult> generate_tree(const Lookup& lookup, View& snapshot);
  LookupResult look_up_snapshot(InodeId root, const std::string& commit);

  /// Whether a ref that a client has written still hides the Hub's.
  bool is_recent_ref(const Lookup& lookup, const LookupResult& written);

  /// Generates what a listing of this folder should show. Returns a generated inode that it holds a lookup
  /// count of, or 0.
  Result<InodeId> fill_folder(const InodeRequest& request, const hub_cache::CachePath& path);

  const Duration ttl_;
  std::unique_ptr<hub_cache::Repositories> repositories_;
  SnapshotMounts snapshots_;
};

}  // namespace feedline::fuse
