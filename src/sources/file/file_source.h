// This folder implements file:// sources, which read and write a folder of this machine.
#pragma once

#include "sources/file/file_writer.h"

namespace feedline {

/// The machine's own tree, for NFS, Lustre and the like. A key is a path without its first slash.
/// No symbolic link and no `..` is ever followed, so a read under a prefix stays under it.
class FileSource final : public Source {
 public:
  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override;
  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override;
  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override;
  [[nodiscard]] bool blocks_thread() const override { return true; }
  SourceWriter& writer() override { return writer_; }

 private:
  FileWriter writer_{*this};
};

}  // namespace feedline
