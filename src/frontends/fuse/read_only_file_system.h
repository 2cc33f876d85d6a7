#pragma once

#include "frontends/fuse/passthrough.h"
#include "frontends/fuse/source_file_system.h"

namespace feedline::fuse {

/// Serves the kernel's requests from a view.
class ReadOnlyFileSystem final : public SourceFileSystem {
 public:
  ReadOnlyFileSystem(Router& router, const MountContext& context, View& view, InodeId root);
  ~ReadOnlyFileSystem() override;

  [[nodiscard]] bool uses_passthrough() const override;

 private:
  Result<LookupResult> find(InodeId parent, const Inode& inode, const std::string& name,
                            const Cancel& cancel) override;
  Result<> list(InodeId id, const Inode& inode, std::uint64_t after, const FolderSink& sink,
                const Cancel& cancel) override;
  Result<std::uint64_t> read_bytes(InodeId id, const Inode& inode, std::uint64_t offset, std::span<char> out,
                                   const Cancel& cancel) override;
  Result<> open(fuse_req_t request, InodeId id, const Inode& inode, fuse_file_info* file) override;
  void release(fuse_req_t request, InodeId id, const fuse_file_info& file) override;
  Result<> read(fuse_req_t request, InodeId id, const Inode& inode, std::size_t size, off_t offset,
                fuse_file_info* file) override;
  void forget(fuse_req_t request, InodeId id, std::uint64_t count) override;
  bool has_open_files();

  Passthrough passthrough_;
};

}  // namespace feedline::fuse
