#pragma once

#include "frontends/fuse/file_system.h"

namespace feedline::fuse {

/// The top folder of a mount that no single source fills: it has a folder for each named source, or is empty.
/// It makes no request to a source, so an unreachable source blocks no other.
class TopFolderFileSystem final : public FileSystem {
 public:
  TopFolderFileSystem(Router& router, const MountContext& context) : FileSystem(router, context, 0) {}

 private:
  Result<LookupResult> find(InodeId parent, const Inode& inode, const std::string& name,
                            const Cancel& cancel) override;
  Result<> list(const InodeRequest& request, std::uint64_t after, const FolderSink& sink) override;

  /// The sub-mounts' roots and names, by their positions in the listing.
  std::map<std::uint64_t, std::pair<InodeId, std::string>> roots();
  LookupResult look_up_root(InodeId root, const std::string& name);
};

}  // namespace feedline::fuse
