#include "images/layer_tree.h"

#include <climits>
#include <filesystem>
#include <ranges>

#include "sources/address/source_address.h"

namespace feedline::image {
namespace {

using volume::ExtendedAttributes;
using volume::VolumeIndex;

constexpr std::string_view kWhiteoutPrefix = ".wh.";
constexpr std::string_view kOpaqueName = ".wh..wh..opq";
constexpr const char* kOpaqueAttribute = "trusted.overlay.opaque";
constexpr mode_t kImpliedFolderMode = S_IFDIR | 0755;
constexpr unsigned kMaxLinksFollowed = 255;

/// This allows about a million tar entries.
constexpr std::uint64_t kMaxTreeBytes = 352 * kMiB;
constexpr std::uint64_t kNodeBytes = 304;

/// The names of a path, each with what it leads to, if that exists.
template <class Cursor>
using ResolvedPath = std::vector<std::pair<std::string, std::optional<Cursor>>>;

/// Resolves a path with `root` as the file system's root, following every symbolic link. Missing components
/// stay as they are written. `step` returns a folder's child, if there is one, and `target` returns a link's
/// text.
template <class Cursor>
Result<ResolvedPath<Cursor>> walk_within(Cursor root, std::string_view path, const auto& step,
                                         const auto& target) {
  ResolvedPath<Cursor> resolved;
  auto rest = split(path, '/') | std::views::reverse | std::ranges::to<std::vector>();
  for (unsigned followed = 0; !rest.empty();) {
    const std::string_view name = rest.back();
    rest.pop_back();
    if (name.empty() || name == "." || name == "..") {
      resolved.resize(resolved.size() - (name == ".." && !resolved.empty() ? 1 : 0));
      continue;
    }
    const std::optional<Cursor> parent = resolved.empty() ? root : resolved.back().second;
    const std::optional<Cursor> child = parent ? step(*parent, name) : std::nullopt;
    const std::string_view link = child ? target(*child) : std::string_view();
    if (link.empty()) {
      resolved.emplace_back(name, child);
    } else {
      resolved.resize(link.starts_with('/') ? 0 : resolved.size());
      rest.append_range(split(link, '/') | std::views::reverse);
    }
    if ((!link.empty() && ++followed > kMaxLinksFollowed) || resolved.size() > PATH_MAX / 2) {
      return fail(ErrorKind::too_large, "its path leads through too many links or folders");
    }
  }
  return resolved;
}

/// Splits a path into folder and name, after removing "." and "..".
std::pair<std::string, std::string> split_clean_path(std::string_view path) {
  const std::filesystem::path clean(
      trim(("/" / std::filesystem::path(path)).lexically_normal().native(), "/"));
  return {clean.parent_path(), clean.filename()};
}

/// An image must not set overlayfs's own attributes, which begin with "trusted.".
bool is_allowed(const std::string& name, mode_t type) {
  return volume::is_attribute_name(name) && !name.starts_with("trusted.") &&
         (!name.starts_with("user.") || type == S_IFREG || type == S_IFDIR);
}

}  // namespace

LayerTree::LayerTree(LowerLayers lower)
    : lower_(std::move(lower)), root_(new_node({.mode = kImpliedFolderMode})) {}

Result<> LayerTree::add(TarEntry entry) {
  if (entry.path.size() >= PATH_MAX || entry.hard_link_to.value_or("").size() >= PATH_MAX) {
    return fail(ErrorKind::too_large, "its path is longer than the limit of {} bytes", PATH_MAX - 1);
  }
  const auto [path, name] = split_clean_path(entry.path);
  if (name.empty()) {
    return {};
  }
  TreeNode& folder = *FL_TRY(make_folders(FL_TRY(resolve(path))));
  FL_TRY(
      count_memory(name.size() + entry.content.size() + (entry.chunks.size() * sizeof(erofs::ChunkIndex))));
  if (name.starts_with(kWhiteoutPrefix)) {
    return add_whiteout(folder, name, entry);
  }
  if (!volume::is_entry_name(name)) {
    return fail(ErrorKind::failed, "its name is longer than {} bytes", NAME_MAX);
  }
  const auto original = entry.hard_link_to ? FL_TRY(hard_link_target(*entry.hard_link_to)) : nullptr;
  std::shared_ptr<TreeNode>& node = (*folder.children)[name];
  if (original) {
    node = original;
  } else if (!node || !node->children || !entry.inode.is_folder()) {
    node = new_node(entry.inode);
    node->content = std::move(entry.content);
    node->chunks = std::move(entry.chunks);
  }
  return apply_metadata(*node, entry);
}

/// The owner, mode and time in a hard link's tar entry also apply to the linked file.
Result<> LayerTree::apply_metadata(TreeNode& node, TarEntry& entry) {
  const mode_t type = node.inode.type();
  node.inode.mode = type | (type == S_IFLNK ? ACCESSPERMS : entry.inode.mode & ALLPERMS);
  node.inode.owner = entry.inode.owner;
  node.inode.group = entry.inode.group;
  node.inode.seconds = entry.inode.seconds;
  node.inode.nanoseconds = entry.inode.nanoseconds;
  std::erase_if(entry.attributes, [&](const auto& attribute) { return !is_allowed(attribute.first, type); });
  ExtendedAttributes earlier = volume::decode_attributes(node.attributes).value_or({});
  if (type != S_IFDIR) {
    earlier.erase("security.capability");  // Setting the owner drops it.
  }
  entry.attributes.merge(earlier);
  node.attributes = FL_TRY(volume::encode_attributes(entry.attributes));
  memory_ += node.attributes.size();
  return {};
}

Result<> LayerTree::add_whiteout(TreeNode& folder, std::string_view name, const TarEntry& entry) {
  if (name == kOpaqueName) {
    if (!lower_.empty()) {
      ExtendedAttributes attributes = volume::decode_attributes(folder.attributes).value_or({});
      attributes[kOpaqueAttribute] = "y";
      folder.attributes = FL_TRY(volume::encode_attributes(attributes));
    }
    return {};
  }
  const std::string hidden(name.substr(kWhiteoutPrefix.size()));
  if (!volume::is_entry_name(hidden) || hidden == "." || hidden == "..") {
    return fail(ErrorKind::failed, "it is a whiteout of no name");
  }
  if (lower_.empty()) {
    folder.children->erase(hidden);
    return {};
  }
  const auto [child, is_new] = folder.children->emplace(
      hidden, new_node({.mode = S_IFCHR, .owner = entry.inode.owner, .group = entry.inode.group}));
  // A whiteout hides only what lies beneath this layer.
  return !is_new && child->second->children ? add_whiteout(*child->second, kOpaqueName, entry) : Result<>();
}

Result<std::shared_ptr<LayerTree::TreeNode>> LayerTree::hard_link_target(std::string_view path) const {
  const auto [folder, name] = split_clean_path(path);
  std::vector<std::string> parts = FL_TRY(resolve(folder));
  parts.push_back(name);
  std::shared_ptr<TreeNode> node = root_;
  for (const std::string& part : parts) {
    node = node && node->children && node->children->contains(part) ? node->children->at(part) : nullptr;
  }
  if (!node || node->children) {
    return fail(ErrorKind::failed, "it is a hard link to {}, which is no file of this layer",
                printable(path));
  }
  return node;
}

Result<std::vector<std::string>> LayerTree::resolve(std::string_view path) const {
  const auto step = [](const TreeNode* folder, std::string_view name) -> std::optional<const TreeNode*> {
    if (!folder->children) {
      return std::nullopt;
    }
    const auto child = folder->children->find(name);
    return child != folder->children->end() ? std::optional(child->second.get()) : std::nullopt;
  };
  const auto target = [](const TreeNode* node) {
    return node->inode.type() == S_IFLNK ? node->content : std::string_view();
  };
  return FL_TRY(walk_within<const TreeNode*>(root_.get(), path, step, target)) | std::views::keys |
         std::ranges::to<std::vector>();
}

Result<LayerTree::TreeNode*> LayerTree::make_folders(const std::vector<std::string>& parts) {
  TreeNode* folder = root_.get();
  for (std::size_t depth = 0; depth < parts.size(); ++depth) {
    if (!volume::is_entry_name(parts[depth])) {
      return fail(ErrorKind::failed, "a folder's name is longer than {} bytes", NAME_MAX);
    }
    std::shared_ptr<TreeNode>& child = (*folder->children)[parts[depth]];
    if (!child) {
      child = new_node({.mode = kImpliedFolderMode,
                        .group = (folder->inode.mode & S_ISGID) != 0 ? folder->inode.group : 0});
      FL_TRY(inherit_metadata(*child, std::span(parts).first(depth + 1)));
      FL_TRY(count_memory(parts[depth].size() + child->attributes.size()));
    }
    if (!child->children) {
      return fail(ErrorKind::failed, "it lies in {}, which is no folder", printable(parts[depth]));
    }
    folder = child.get();
  }
  return folder;
}

/// A folder with no tar entry of its own takes its metadata from the nearest lower layer that has it.
Result<> LayerTree::inherit_metadata(TreeNode& folder, std::span<const std::string> parts) {
  const std::string path = std::ranges::fold_left(parts, std::string(), join_path);
  for (const auto& index : lower_ | std::views::reverse) {
    const auto step = [&](const VolumeIndex::InodeView& parent, std::string_view name) {
      return index->find(parent, name).value_or(std::nullopt);
    };
    const auto target = [](const VolumeIndex::InodeView& node) {
      return node.type() == S_IFLNK ? node.content : std::string_view();
    };
    const VolumeIndex::InodeView top = FL_TRY(index->read_inode(index->root()));
    const auto resolved = FL_TRY(walk_within(top, path, step, target));
    const std::optional<VolumeIndex::InodeView> found = resolved.empty() ? top : resolved.back().second;
    if (found && found->is_folder()) {
      TarEntry same{.inode = found->inode(),
                    .attributes = volume::decode_attributes(found->attributes).value_or({})};
      return apply_metadata(folder, same);
    }
    if (found) {
      break;
    }
  }
  return {};
}

Result<> LayerTree::count_memory(std::uint64_t bytes) {
  memory_ += kNodeBytes + bytes;
  if (memory_ > kMaxTreeBytes) {
    return fail(ErrorKind::too_large, "the layer's names are past the limit of {}, which is about a million",
                format_size(kMaxTreeBytes));
  }
  return {};
}

std::shared_ptr<LayerTree::TreeNode> LayerTree::new_node(const volume::InodeStat& inode) {
  auto node = std::make_shared<TreeNode>(inode);
  if (inode.is_folder()) {
    node->children = std::make_unique<decltype(TreeNode::children)::element_type>();
  }
  return node;
}

Result<> LayerTree::write_node(const std::shared_ptr<TreeNode>& node, volume::IndexWriter& writer) {
  if (node->written != 0) {
    writer.link(node->written);
    return {};
  }
  if (!node->children) {
    // Only folder entries own the node here.
    node->inode.links = static_cast<std::uint32_t>(node.use_count());
    node->written = FL_TRY(node->chunks.empty() ? writer.add(node->inode, node->attributes, node->content)
                                                : writer.add(node->inode, node->attributes, node->chunks));
    return {};
  }
  std::vector<volume::IndexWriter::Child> children;
  children.reserve(node->children->size());
  for (const auto& [name, child] : *node->children) {
    children.push_back({.name = name, .type = child->inode.type()});
  }
  FL_TRY(writer.enter_folder(node->inode, node->attributes, std::move(children)));
  for (const auto& child : *node->children | std::views::values) {
    FL_TRY(write_node(child, writer));
  }
  return writer.leave_folder();
}

}  // namespace feedline::image
