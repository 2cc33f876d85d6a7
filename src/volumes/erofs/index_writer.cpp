#include "volumes/erofs/index_writer.h"

#include <algorithm>

#include "base/packing.h"

namespace feedline::volume {
namespace {

constexpr std::uint64_t kFirstInodeOffset =
    erofs::kDevicesOffset + (kMaxSegments * sizeof(erofs::DeviceSlot));

struct NamedInode {
  std::string_view name;
  mode_t type = 0;
  Nid id = 0;
};

std::string encode_block(std::span<const NamedInode> entries) {
  std::string dirents;
  std::string names;
  for (const auto& [name, type, id] : entries) {
    dirents += pack(erofs::Dirent{
        .inode = id,
        .name_offset = static_cast<std::uint16_t>((entries.size() * sizeof(erofs::Dirent)) + names.size()),
        .type = static_cast<std::uint8_t>(std::ranges::find(erofs::kFileTypes, type) -
                                          erofs::kFileTypes.begin())});
    names += name;
  }
  return dirents + names;
}

}  // namespace

IndexWriter::IndexWriter(const Fd& file, const Fd& scratch)
    : file_(file), scratch_(scratch), out_(file, kFirstInodeOffset), stamps_(scratch) {}

Result<> IndexWriter::enter_folder(InodeStat folder, std::string_view attributes,
                                   std::vector<Child> children) {
  folder.links = static_cast<std::uint32_t>(2 + std::ranges::count(children, mode_t{S_IFDIR}, &Child::type));
  open_folders_.push_back({.children = std::move(children)});
  const std::string content = encode_entries();
  folder.size = content.size();
  const WrittenInode written = FL_TRY(put_with_content(folder, attributes, content));
  open_folders_.back().id = written.id;
  open_folders_.back().content_offset = written.content_offset;
  return {};
}

Result<> IndexWriter::leave_folder() {
  FL_TRY(out_.flush());
  FL_TRY(write_at(file_, encode_entries(), open_folders_.back().content_offset));
  const Nid id = open_folders_.back().id;
  open_folders_.pop_back();
  if (!open_folders_.empty()) {
    link(id);
    return {};
  }
  superblock_.root = static_cast<std::uint16_t>(id);
  FL_TRY(out_.align(kBlockBytes));
  trailer_.file_system_bytes = out_.size();
  return {};
}

Result<Nid> IndexWriter::add(InodeStat inode, std::string_view attributes, std::string_view content) {
  inode.size = content.size();
  const Nid id = content.empty()
                     ? FL_TRY(put_inode(inode, attributes, erofs::DataLayout::flat_plain, inode.device))
                     : FL_TRY(put_with_content(inode, attributes, content)).id;
  link(id);
  return id;
}

Result<Nid> IndexWriter::add(const InodeStat& file, std::string_view attributes,
                             std::span<const erofs::ChunkIndex> chunks) {
  const Nid id = FL_TRY(put_inode(file, attributes, erofs::DataLayout::chunk_based, erofs::kChunkFormat));
  FL_TRY(out_.align(sizeof(erofs::ChunkIndex)));
  FL_TRY(out_.append(bytes_of(chunks)));
  link(id);
  return id;
}

Result<> IndexWriter::add_stamp(Nid id, std::uint64_t value) {
  ++trailer_.stamps;
  return stamps_.append(bytes_of(SourceStamp{.inode = id, .value = value}));
}

Result<> IndexWriter::add_pack(BuildId segment, Pack pack, std::span<const Piece> pieces) {
  if (segments_.empty() || segments_.back() != segment) {
    segments_.push_back(segment);
    devices_.emplace_back();
  }
  devices_.back().blocks = static_cast<std::uint32_t>(pieces.back().end() / kBlockBytes);
  pack.segment = static_cast<std::uint32_t>(segments_.size() - 1);
  pack.first_piece = static_cast<std::uint32_t>(trailer_.pieces);
  packs_.push_back(pack);
  trailer_.pieces += pieces.size();
  return out_.append(bytes_of(pieces));
}

Result<> IndexWriter::finish() {
  trailer_.packs = packs_.size();
  trailer_.segments = segments_.size();
  FL_TRY(out_.append(pack(packs_, segments_)));
  FL_TRY(stamps_.flush());
  std::string stamps;
  for (std::uint64_t done = 0; done < stamps_.size(); done += stamps.size()) {
    stamps.resize(std::min(kMiB, stamps_.size() - done));
    FL_TRY(read_at(scratch_, stamps, done));
    FL_TRY(out_.append(stamps));
  }
  FL_TRY(out_.append(bytes_of(trailer_)));
  FL_TRY(out_.flush());
  superblock_.blocks = static_cast<std::uint32_t>(trailer_.file_system_bytes / kBlockBytes);
  superblock_.devices = static_cast<std::uint16_t>(devices_.size());
  superblock_.first_device_slot = erofs::kDevicesOffset / sizeof(erofs::DeviceSlot);
  return write_at(file_, pack(superblock_, devices_), erofs::kSuperblockOffset);
}

Result<Nid> IndexWriter::put_inode(const InodeStat& inode, std::string_view attributes,
                                   erofs::DataLayout layout, std::uint32_t layout_value) {
  FL_TRY(out_.align(erofs::kSlotBytes));
  const Nid id = out_.size() / erofs::kSlotBytes;
  const std::uint64_t words =
      attributes.empty() ? 0 : ((attributes.size() - erofs::kAttributesHeaderBytes) / erofs::kWordBytes) + 1;
  FL_TRY(out_.append(bytes_of(erofs::DiskInode{.layout = layout,
                                               .attribute_words = static_cast<std::uint16_t>(words),
                                               .mode = static_cast<std::uint16_t>(inode.mode),
                                               .size = inode.size,
                                               .layout_value = layout_value,
                                               .serial = static_cast<std::uint32_t>(++superblock_.inodes),
                                               .owner = inode.owner,
                                               .group = inode.group,
                                               .seconds = inode.seconds,
                                               .nanoseconds = inode.nanoseconds,
                                               .links = inode.links})));
  FL_TRY(out_.append(attributes));
  return id;
}

/// Content is inlined after its inode if both fit one block, and otherwise gets blocks of its own.
Result<IndexWriter::WrittenInode> IndexWriter::put_with_content(const InodeStat& inode,
                                                                std::string_view attributes,
                                                                std::string_view content) {
  const std::uint64_t header_bytes = sizeof(erofs::DiskInode) + attributes.size();
  FL_TRY(out_.align(erofs::kSlotBytes));
  WrittenInode written;
  if (header_bytes + content.size() <= kBlockBytes) {
    const bool crosses_block = (out_.size() % kBlockBytes) + header_bytes + content.size() > kBlockBytes;
    FL_TRY(out_.align(crosses_block ? kBlockBytes : 1));
    written.id = FL_TRY(put_inode(inode, attributes, erofs::DataLayout::flat_inline, 0));
  } else {
    const auto block = static_cast<std::uint32_t>(divide_up(out_.size() + header_bytes, kBlockBytes));
    written.id = FL_TRY(put_inode(inode, attributes, erofs::DataLayout::flat_plain, block));
    FL_TRY(out_.align(kBlockBytes));
  }
  written.content_offset = out_.size();
  FL_TRY(out_.append(content));
  return written;
}

/// Encodes the innermost open folder, with 0 for the inode numbers that are not known yet.
std::string IndexWriter::encode_entries() const {
  const OpenFolder& folder = open_folders_.back();
  std::vector<NamedInode> entries{
      {".", S_IFDIR, folder.id},
      {"..", S_IFDIR, open_folders_[std::max<std::size_t>(open_folders_.size(), 2) - 2].id}};
  for (std::size_t index = 0; index < folder.children.size(); ++index) {
    const Child& child = folder.children[index];
    entries.push_back({child.name, child.type, index < folder.ids.size() ? folder.ids[index] : 0});
  }
  std::ranges::inplace_merge(entries, entries.begin() + 2, {}, &NamedInode::name);

  std::string content;
  for (std::span<const NamedInode> rest = entries; !rest.empty();) {
    std::size_t count = 0;
    for (std::uint64_t used = 0; count < rest.size(); ++count) {
      used += sizeof(erofs::Dirent) + rest[count].name.size();
      if (used > kBlockBytes) {
        break;
      }
    }
    content.resize(divide_up(content.size(), kBlockBytes) * kBlockBytes);
    content += encode_block(rest.first(count));
    rest = rest.subspan(count);
  }
  return content;
}

}  // namespace feedline::volume
