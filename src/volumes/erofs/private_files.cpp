#include "volumes/erofs/private_files.h"

namespace feedline::volume {
namespace {

constexpr std::uint32_t kAllRead = S_IRUSR | S_IRGRP | S_IROTH;
constexpr std::uint32_t kAllExecute = S_IXUSR | S_IXGRP | S_IXOTH;

bool is_private(const InodeStat& inode) {
  const std::uint32_t needed =
      kAllRead | (inode.is_folder() || (inode.mode & kAllExecute) != 0 ? kAllExecute : 0);
  return inode.type() != S_IFLNK && (inode.mode & needed) != needed;
}

}  // namespace

Result<bool> has_private_files(const VolumeIndex& index) {
  for (std::vector waiting{index.root()}; !waiting.empty();) {
    const VolumeIndex::InodeView inode = FL_TRY(index.read_inode(waiting.back()));
    waiting.pop_back();
    if (is_private(inode)) {
      return true;
    }
    const auto add = [&](const VolumeIndex::FolderEntry& entry) {
      if (entry.name != "." && entry.name != "..") {
        waiting.push_back(entry.id);
      }
      return true;
    };
    FL_TRY(inode.is_folder() ? index.list(inode, 0, add) : Result<>());
  }
  index.release_pages();
  return false;
}

}  // namespace feedline::volume
