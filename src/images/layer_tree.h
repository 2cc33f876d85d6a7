// The files of one layer, as containerd would unpack them into an overlayfs folder. The tree exists only in
// memory, and paths are resolved with its root as the file system's root. So no tar entry can reach anything
// outside it.
#pragma once

#include <map>
#include <memory>

#include "volumes/erofs/index_writer.h"
#include "volumes/erofs/volume_index.h"

namespace feedline::image {

struct TarEntry {
  std::string path;
  volume::InodeStat inode;
  std::optional<std::string> hard_link_to;  ///< Set for a hard link: the path of its target.
  volume::ExtendedAttributes attributes;
  std::string content;  ///< Of a symbolic link or a tiny file.
  std::vector<erofs::ChunkIndex> chunks;
};

/// Not thread-safe.
class LayerTree {
 public:
  using LowerLayers = std::vector<std::shared_ptr<const volume::VolumeIndex>>;

  /// `lower` are the layers beneath, the lowest first.
  explicit LayerTree(LowerLayers lower);

  Result<> add(TarEntry entry);
  Result<> write(volume::IndexWriter& writer) { return write_node(root_, writer); }

 private:
  struct TreeNode {
    volume::InodeStat inode;
    std::string attributes;  // Encoded.
    std::string content;
    std::vector<erofs::ChunkIndex> chunks;
    std::unique_ptr<std::map<std::string, std::shared_ptr<TreeNode>, std::less<>>> children;  // Of a folder.
    volume::Nid written = 0;
  };

  static std::shared_ptr<TreeNode> new_node(const volume::InodeStat& inode);
  [[nodiscard]] Result<std::vector<std::string>> resolve(std::string_view path) const;
  Result<TreeNode*> make_folders(const std::vector<std::string>& parts);
  Result<> inherit_metadata(TreeNode& folder, std::span<const std::string> parts);
  Result<> add_whiteout(TreeNode& folder, std::string_view name, const TarEntry& entry);
  [[nodiscard]] Result<std::shared_ptr<TreeNode>> hard_link_target(std::string_view path) const;
  Result<> apply_metadata(TreeNode& node, TarEntry& entry);
  Result<> count_memory(std::uint64_t bytes);
  static Result<> write_node(const std::shared_ptr<TreeNode>& node, volume::IndexWriter& writer);

  const LowerLayers lower_;
  const std::shared_ptr<TreeNode> root_;
  std::uint64_t memory_ = 0;
};

}  // namespace feedline::image
