#include "volumes/erofs/index_check.h"

#include <algorithm>
#include <climits>

#include "base/packing.h"
#include "crypto/digest.h"

namespace feedline::volume {
namespace {

/// The index's pages are released each time this many bytes have been read.
constexpr std::uint64_t kMaxResidentBytes = 32 * kMiB;

constexpr std::uint32_t kNanosecondsInSecond = 1'000'000'000;

Result<> check_superblock(const VolumeIndex& index) {
  std::string_view top = index.file_system().substr(erofs::kSuperblockOffset);
  const erofs::Superblock found = unpack<erofs::Superblock>(top).value_or({});
  const erofs::Superblock expected{
      .root = found.root,
      .inodes = found.inodes,
      .blocks = static_cast<std::uint32_t>(index.file_system().size() / kBlockBytes),
      .devices = static_cast<std::uint16_t>(index.segments().size()),
      .first_device_slot = erofs::kDevicesOffset / sizeof(erofs::DeviceSlot)};
  bool is_same = bytes_of(found) == bytes_of(expected);
  for (std::uint32_t segment = 0; segment < index.segments().size(); ++segment) {
    const erofs::DeviceSlot slot{.blocks = static_cast<std::uint32_t>(index.end_of(segment) / kBlockBytes)};
    const auto written = unpack<erofs::DeviceSlot>(top);
    is_same = is_same && written && bytes_of(*written) == bytes_of(slot) &&
              std::ranges::count(index.segments(), index.segments()[segment]) == 1;
  }
  return is_same ? Result<>() : damaged_index("its superblock is not one of ours");
}

Result<> check_packs(const VolumeIndex& index) {
  std::uint32_t segment = 0;
  std::uint64_t reached = 0;
  for (const Pack& pack : index.packs()) {
    reached = std::exchange(segment, pack.segment) == pack.segment ? reached : 0;
    bool is_in_order = pack.offset() >= reached;
    reached = pack.offset();
    for (const Piece& piece : index.pieces_in(pack)) {
      is_in_order = is_in_order && piece.offset() >= reached && piece.bytes > 0 && piece.bytes <= kPieceBytes;
      reached = piece.end();
    }
    if (!is_in_order || reached > pack.offset() + pack.bytes() || reached / kBlockBytes >= UINT32_MAX) {
      return damaged_index("a piece lies outside its pack");
    }
    reached = pack.offset() + pack.bytes();
  }
  return {};
}

class TreeChecker {
 public:
  explicit TreeChecker(const VolumeIndex& index)
      : index_(index), seen_(index.file_system().size() / erofs::kSlotBytes) {}

  Result<> run() {
    FL_TRY(check_entry({.id = index_.root(), .type = S_IFDIR}, index_.root()));
    while (!folders_.empty()) {
      const auto [id, parent] = folders_.back();
      folders_.pop_back();
      FL_TRY(check_folder(FL_TRY(index_.read_inode(id)), parent));
    }
    return {};
  }

 private:
  Result<> check_folder(const VolumeIndex::InodeView& folder, Nid parent) {
    Result<> result;
    std::string_view previous;
    unsigned dots = 0;
    FL_TRY(index_.list(folder, 0, [&](const VolumeIndex::FolderEntry& entry) {
      if (!is_entry_name(entry.name) || entry.name <= std::exchange(previous, entry.name)) {
        result = damaged_index("a folder has a bad name, or names out of order");
      } else if (entry.name == "." || entry.name == "..") {
        dots += entry.type == S_IFDIR && entry.id == (entry.name == "." ? folder.id : parent) ? 1 : 0;
      } else {
        result = check_entry(entry, folder.id);
      }
      return result.has_value();
    }));
    return !result || dots == 2 ? result : damaged_index("a folder has lost its parent");
  }

  Result<> check_entry(const VolumeIndex::FolderEntry& entry, Nid parent) {
    const VolumeIndex::InodeView inode = FL_TRY(index_.read_inode(entry.id));
    if (inode.type() != entry.type || inode.type() == 0 || (seen_[inode.id] && inode.is_folder())) {
      return damaged_index("its folders are no tree");
    }
    if (seen_[inode.id]) {
      return {};
    }
    seen_[inode.id] = true;
    if (inode.is_folder()) {
      folders_.emplace_back(inode.id, parent);
    }
    FL_TRY(count_bytes(sizeof(erofs::DiskInode) + inode.attributes.size() + inode.content.size() +
                       inode.chunks.size()));
    return check_inode(inode);
  }

  Result<> check_inode(const VolumeIndex::InodeView& inode) {
    const bool is_bad_link = inode.type() == S_IFLNK &&
                             (inode.size == 0 || inode.size >= PATH_MAX || inode.content.contains('\0'));
    if (inode.links == 0 || inode.nanoseconds >= kNanosecondsInSecond || is_bad_link ||
        (inode.type() == S_IFREG && inode.content.size() > kInlineBytes) ||
        !decode_attributes(inode.attributes)) {
      return damaged_index("an inode is malformed");
    }
    for (std::uint64_t chunk = 0; chunk < inode.piece_count(); ++chunk) {
      last_piece_ = FL_TRY(index_.piece_of(inode, chunk, last_piece_ + 1));
    }
    return {};
  }

  /// Fails once the inodes add up to more than the image, since overlapping inodes could make the check run
  /// almost forever.
  Result<> count_bytes(std::uint64_t bytes) {
    if ((counted_ + bytes) / kMaxResidentBytes > counted_ / kMaxResidentBytes) {
      index_.release_pages();
    }
    counted_ += bytes;
    return counted_ <= index_.file_system().size() ? Result<>() : damaged_index("its inodes overlap");
  }

  const VolumeIndex& index_;
  std::vector<bool> seen_;
  std::vector<std::pair<Nid, Nid>> folders_;  // With their parents.
  std::uint64_t counted_ = 0;
  std::uint32_t last_piece_ = 0;
};

}  // namespace

Result<> check_index(const VolumeIndex& index) {
  FL_TRY(check_packs(index));
  FL_TRY(check_superblock(index));
  FL_TRY(TreeChecker(index).run());
  index.release_pages();
  return {};
}

std::string digest_of(const VolumeIndex& index) {
  Digest digest(Digest::Algorithm::sha256);
  for (std::uint64_t offset = 0; offset < index.bytes().size(); offset += kMaxResidentBytes) {
    index.release_pages();
    digest.add(index.bytes().substr(offset, kMaxResidentBytes));
  }
  return to_hex(digest.finish());
}

}  // namespace feedline::volume
