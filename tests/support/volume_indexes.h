#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "support/scratch.h"
#include "volumes/erofs/index_check.h"
#include "volumes/erofs/index_writer.h"
#include "volumes/repository/repository_records.h"

namespace feedline::volume {

inline Fd file_with(std::string_view bytes) {
  Fd file(::memfd_create("bytes", 0));
  must(write_at(file, bytes, 0));
  return file;
}

/// Fails the test unless what `fill` writes passes the check.
inline std::shared_ptr<const VolumeIndex> index_from(const std::function<void(IndexWriter&)>& fill) {
  Fd file = file_with("");
  const Fd scratch = file_with("");
  IndexWriter writer(file, scratch);
  fill(writer);
  must(writer.finish());
  std::shared_ptr<const VolumeIndex> index = must(VolumeIndex::open(std::move(file)));
  must(check_index(*index));
  return index;
}

/// By path, with "" for the root.
inline std::map<std::string, VolumeIndex::InodeView> inodes_of(const VolumeIndex& index) {
  std::map<std::string, VolumeIndex::InodeView> inodes{{"", must(index.read_inode(index.root()))}};
  for (const auto& [path, node] : inodes) {
    const auto add = [&](const VolumeIndex::FolderEntry& entry) {
      if (entry.name != "." && entry.name != "..") {
        inodes[join_path(path, entry.name)] = must(index.read_inode(entry.id));
      }
      return true;
    };
    must(node.is_folder() ? index.list(node, 0, add) : Result<>());
  }
  return inodes;
}

/// The second version of the repository in tests/golden.
inline std::string golden_index() {
  const std::string folder = FEEDLINE_GOLDEN "/volume-format-1/volumes/golden/";
  const VersionRecord version = must(decode_version(must(read_file(folder + "versions/2", kMiB))));
  return must(read_file(folder + "indexes/" + name_of(version.build), kMiB));
}

}  // namespace feedline::volume
