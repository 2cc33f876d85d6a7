// Writes an index as a tree is walked, so that memory doesn't grow with the number of files. A folder's names
// are known when it is entered, which fixes its size. Its entries' inodes are filled in when it is left.
#pragma once

#include <span>
#include <vector>

#include "os/appender.h"
#include "volumes/erofs/inode_stat.h"

namespace feedline::volume {

/// Not thread-safe. The first call is `enter` for the root.
class IndexWriter {
 public:
  struct Child {
    std::string name;
    mode_t type = 0;
  };

  /// Both files are empty. `scratch` is needed only until the end.
  IndexWriter(const Fd& file, const Fd& scratch);

  /// The children are in the order of their names. In that order, each is then added, linked or entered.
  /// `attributes` come from `encode_attributes`.
  Result<> enter_folder(InodeStat folder, std::string_view attributes, std::vector<Child> children);
  Result<> leave_folder();

  /// A link, a device, a pipe, or a file of up to kInlineBytes.
  Result<Nid> add(InodeStat inode, std::string_view attributes, std::string_view content);
  Result<Nid> add(const InodeStat& file, std::string_view attributes,
                  std::span<const erofs::ChunkIndex> chunks);

  /// Another name for what was added before.
  void link(Nid id) { open_folders_.back().ids.push_back(id); }

  /// For the file that was added last.
  Result<> add_stamp(Nid id, std::uint64_t value);

  /// Once the root is left: each pack that is in use, with the pieces that are, in the order of their places.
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
                        std::uint32_t where);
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
