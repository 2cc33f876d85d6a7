// Writes an index as a tree is walked, so that memory doesn't grow with the number of files. A folder's names
// are known when it is entered, which fixes its size. Its entries' inodes are filled in when it is left.
#pragma once

#include <span>
#include <vector>

#include "os/appender.h"
#include "volumes/erofs/inode_stat.h"

namespace feedline::volume {

/// The first call must be `enter_folder` for the root. Not thread-safe.
class IndexWriter {
 public:
  struct Child {
    std::string name;
    mode_t type = 0;
  };

  /// Both files must be empty. `scratch` is needed only until `finish` returns.
  IndexWriter(const Fd& file, const Fd& scratch);

  /// `children` must be sorted by name. The caller then adds, links or enters each child in that order.
  /// `attributes` come from `encode_attributes`.
  Result<> enter_folder(InodeStat folder, std::string_view attributes, std::vector<Child> children);
  Result<> leave_folder();

  /// A link, a device, a pipe, or a file of up to kInlineBytes.
  Result<Nid> add(InodeStat inode, std::string_view attributes, std::string_view content);
  Result<Nid> add(const InodeStat& file, std::string_view attributes,
                  std::span<const erofs::ChunkIndex> chunks);

  /// Adds a hard link to an inode that was added before.
  void link(Nid id) { open_folders_.back().ids.push_back(id); }

  /// Must be called for the file that was added last.
  Result<> add_stamp(Nid id, std::uint64_t value);

  /// After leaving the root, call this for each pack in use, with only the pieces in use, ordered by segment
  /// and offset.
  Result<> add_pack(BuildId segment, Pack pack, std::span<const Piece> pieces);
  Result<> finish();

 private:
  struct OpenFolder {
    Nid id = 0;
    std::uint64_t content_offset = 0;
    std::vector<Child> children;
    std::vector<Nid> ids;
  };
  struct WrittenInode {
    Nid id = 0;
    std::uint64_t content_offset = 0;
  };

  Result<Nid> put_inode(const InodeStat& inode, std::string_view attributes, erofs::DataLayout layout,
                        std::uint32_t layout_value);
  Result<WrittenInode> put_with_content(const InodeStat& inode, std::string_view attributes,
                                        std::string_view content);
  [[nodiscard]] std::string encode_entries() const;

  const Fd& file_;
  const Fd& scratch_;
  Appender out_;
  Appender stamps_;
  std::vector<OpenFolder> open_folders_;
  erofs::Superblock superblock_;
  IndexTrailer trailer_;
  std::vector<Pack> packs_;
  std::vector<BuildId> segments_;
  std::vector<erofs::DeviceSlot> devices_;
};

}  // namespace feedline::volume
