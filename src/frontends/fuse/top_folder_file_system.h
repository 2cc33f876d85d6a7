#pragma once

#include "frontends/fuse/file_system.h"

namespace feedline::fuse {

/// The top of a mount that no source fills: a folder for each name, or nothing. It asks no source, so one
/// that is unreachable holds up no other.
class TopFolderFileSystem final : public FileSystem {
 public:
  TopFolderFileSystem(Router& router, const MountContext& context) : FileSystem(router, context, 0) {}

 private:
  Result<LookupResult> find(InodeId parent, const Inode& inode, const std::string& name,
                            const Cancel& cancel) override;
  Result<> list(InodeId id, const Inode& inode, std::uint64_t after, const FolderSink& sink,
                const Cancel& cancel) override;

  /// The roots by their positions, with their names.
  std::map<std::uint64_t, std::pair<InodeId, std::string>> roots();
  LookupResult look_up_root(InodeId root, const std::string& name);
};

}  // namespace feedline::fuse
