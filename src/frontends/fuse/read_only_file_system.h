#pragma once

#include "frontends/fuse/source_file_system.h"

namespace feedline::fuse {

/// Serves the kernel's requests from a view.
class ReadOnlyFileSystem final : public SourceFileSystem {
 public:
  ReadOnlyFileSystem(Router& router, const MountContext& context, View& view, InodeId root);
  ~ReadOnlyFileSystem() override;

 private:
  Result<LookupResult> find(InodeId parent, const Inode& inode, const std::string& name,
                            const Cancel& cancel) override;
  Result<> list(const InodeRequest& request, std::uint64_t after, const FolderSink& sink) override;
  Result<std::vector<Slice>> read_slices(const InodeRequest& request, std::uint64_t offset,
                                         std::uint64_t size) override;
  Result<> open(const InodeRequest& request, fuse_file_info* file) override;
  void release(const InodeRequest& request, const fuse_file_info& file) override;
  Result<> read(const InodeRequest& request, std::size_t size, off_t offset, fuse_file_info* file) override;
  bool has_open_files();
};

}  // namespace feedline::fuse
