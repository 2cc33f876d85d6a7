#include "volumes/erofs/volume_index.h"

#include <sys/mman.h>

#include <algorithm>
#include <climits>

#include "base/packing.h"

namespace feedline::volume {
namespace {

template <class Row>
Result<std::span<const Row>> take_table(std::string_view& rest, std::uint64_t count) {
  if (count > rest.size() / sizeof(Row) || count > UINT32_MAX) {
    return damaged_index("a table lies past its end");
  }
  const std::span table(reinterpret_cast<const Row*>(rest.data()), count);
  rest.remove_prefix(table.size_bytes());
  return table;
}

/// One block of a folder.
class DirentBlock {
 public:
  DirentBlock(std::string_view content, std::uint64_t number)
      : bytes_(content.substr(number * kBlockBytes, kBlockBytes)), start_(number * kBlockBytes) {}

  [[nodiscard]] Result<std::uint64_t> count() const {
    const std::uint64_t names = bytes_.size() > kEntryBytes ? raw(0).name_offset : 0;
    if (names == 0 || names % kEntryBytes != 0 || names >= bytes_.size()) {
      return damaged_index("a folder has a malformed block");
    }
    return names / kEntryBytes;
  }

  [[nodiscard]] Result<VolumeIndex::FolderEntry> at(std::uint64_t index, std::uint64_t count) const {
    const erofs::Dirent entry = raw(index);
    const bool is_last = index + 1 == count;
    const std::uint64_t from = entry.name_offset;
    const std::uint64_t to =
        is_last ? std::min(bytes_.find('\0', from), bytes_.size()) : raw(index + 1).name_offset;
    if (from >= to || to > bytes_.size() || to - from > NAME_MAX || entry.type >= erofs::kFileTypes.size() ||
        entry.reserved != 0) {
      return damaged_index("a folder has a malformed entry");
    }
    return VolumeIndex::FolderEntry{.name = bytes_.substr(from, to - from),
                                    .id = entry.inode,
                                    .type = erofs::kFileTypes[entry.type],
                                    .next_position = start_ + (is_last ? kBlockBytes : index + 1)};
  }

 private:
  static constexpr std::uint64_t kEntryBytes = sizeof(erofs::Dirent);

  [[nodiscard]] erofs::Dirent raw(std::uint64_t index) const {
    std::string_view rest = bytes_.substr(index * kEntryBytes);
    return unpack<erofs::Dirent>(rest).value_or({});
  }

  std::string_view bytes_;
  std::uint64_t start_;
};

/// Binary search among `count` sorted names for the last that is not after `name`. Returns 0 if all come
/// after it.
Result<std::uint64_t> last_at_or_before(
    std::string_view name, std::uint64_t count,
    const std::function<Result<VolumeIndex::FolderEntry>(std::uint64_t)>& entry_at) {
  std::uint64_t low = 0;
  for (std::uint64_t high = count; high - low > 1;) {
    const std::uint64_t middle = low + ((high - low) / 2);
    (FL_TRY(entry_at(middle)).name <= name ? low : high) = middle;
  }
  return low;
}

}  // namespace

std::unexpected<Error> damaged_index(std::string_view what) {
  return fail(ErrorKind::failed, "the index is damaged: {}", what);
}

Result<std::shared_ptr<const VolumeIndex>> VolumeIndex::open(Fd file) {
  const std::uint64_t size = size_of(file);
  if (size < kBlockBytes + sizeof(IndexTrailer)) {
    return damaged_index("it is too short");
  }
  const void* start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) {
    return fail_errno("cannot map the index");
  }
  std::shared_ptr<VolumeIndex> index(
      new VolumeIndex(std::move(file), {static_cast<const char*>(start), size}));
  FL_TRY(index->read_tables());
  return index;
}

VolumeIndex::~VolumeIndex() {
  ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void VolumeIndex::release_pages() const {
  ::madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

Result<> VolumeIndex::read_tables() {
  std::string_view end = bytes_.substr(bytes_.size() - sizeof(IndexTrailer));
  const IndexTrailer trailer = unpack<IndexTrailer>(end).value_or({});
  if (trailer.magic != IndexTrailer().magic || trailer.format != kFormat ||
      trailer.file_system_bytes % kBlockBytes != 0 || trailer.file_system_bytes == 0 ||
      trailer.file_system_bytes > bytes_.size() - sizeof(IndexTrailer) || trailer.segments > kMaxSegments) {
    return damaged_index("its trailer is malformed");
  }
  file_system_ = bytes_.substr(0, trailer.file_system_bytes);
  std::string_view top = file_system_.substr(erofs::kSuperblockOffset);
  superblock_ = unpack<erofs::Superblock>(top).value_or({});

  std::string_view rest = bytes_.substr(file_system_.size());
  pieces_ = FL_TRY(take_table<Piece>(rest, trailer.pieces));
  packs_.assign_range(FL_TRY(take_table<Pack>(rest, trailer.packs)));
  segments_.assign_range(FL_TRY(take_table<BuildId>(rest, trailer.segments)));
  stamps_ = FL_TRY(take_table<SourceStamp>(rest, trailer.stamps));

  const Pack* previous = nullptr;
  for (const Pack& pack : packs_) {
    if (pack.segment == first_pieces_.size()) {
      first_pieces_.push_back(pack.first_piece);
    }
    if (pack.segment + std::size_t{1} != first_pieces_.size() || pack.first_piece >= pieces_.size() ||
        pack.bytes() > kPackBytes ||
        (previous == nullptr ? pack.first_piece != 0 : pack.first_piece <= previous->first_piece)) {
      return damaged_index("its packs are out of order");
    }
    previous = &pack;
  }
  if (rest.size() != sizeof(IndexTrailer) || first_pieces_.size() != segments_.size() ||
      packs_.empty() != pieces_.empty()) {
    return damaged_index("its tables disagree");
  }
  first_pieces_.push_back(static_cast<std::uint32_t>(pieces_.size()));
  return {};
}

Result<std::string_view> VolumeIndex::slice(std::uint64_t offset, std::uint64_t size) const {
  if (offset > file_system_.size() || size > file_system_.size() - offset) {
    return damaged_index("an inode reaches past its end");
  }
  return file_system_.substr(offset, size);
}

Result<VolumeIndex::InodeView> VolumeIndex::read_inode(Nid id) const {
  std::uint64_t offset = std::min(id, file_system_.size()) * erofs::kSlotBytes;
  std::string_view inode_bytes = FL_TRY(slice(offset, sizeof(erofs::DiskInode)));
  const erofs::DiskInode raw = unpack<erofs::DiskInode>(inode_bytes).value_or({});
  InodeView node{{.mode = raw.mode,
                  .owner = raw.owner,
                  .group = raw.group,
                  .links = raw.links,
                  .nanoseconds = raw.nanoseconds,
                  .seconds = raw.seconds,
                  .size = raw.size},
                 id};
  offset += sizeof raw;
  if (raw.attribute_words > 0) {
    node.attributes = FL_TRY(
        slice(offset, erofs::kAttributesHeaderBytes + ((raw.attribute_words - 1) * erofs::kWordBytes)));
    offset += node.attributes.size();
  }
  const bool has_content = node.type() == S_IFREG || node.type() == S_IFLNK || node.is_folder();
  if (raw.unused != 0 || raw.reserved != erofs::DiskInode().reserved) {
    return damaged_index("an inode has unknown fields");
  }
  if (!has_content && raw.layout == erofs::DataLayout::flat_plain && raw.size == 0) {
    node.device = raw.layout_value;
  } else if (has_content && raw.layout == erofs::DataLayout::flat_plain) {
    node.content = FL_TRY(slice(raw.layout_value * kBlockBytes, raw.size));
  } else if (has_content && raw.layout == erofs::DataLayout::flat_inline && raw.layout_value == 0 &&
             raw.size <= kBlockBytes - (offset % kBlockBytes) && raw.size < kBlockBytes) {
    node.content = FL_TRY(slice(offset, raw.size));
  } else if (node.type() == S_IFREG && raw.layout == erofs::DataLayout::chunk_based &&
             raw.layout_value == erofs::kChunkFormat && raw.size > 0) {
    constexpr std::uint64_t kRow = sizeof(erofs::ChunkIndex);
    node.chunks = FL_TRY(slice(divide_up(offset, kRow) * kRow, divide_up(raw.size, kPieceBytes) * kRow));
  } else {
    return damaged_index("an inode has an unknown layout");
  }
  return node;
}

Result<> VolumeIndex::list(const InodeView& folder, std::uint64_t position, const Visitor& visit) const {
  std::uint64_t first = position % kBlockBytes;
  for (std::uint64_t number = position / kBlockBytes; number < divide_up(folder.content.size(), kBlockBytes);
       ++number) {
    const DirentBlock block(folder.content, number);
    const std::uint64_t count = FL_TRY(block.count());
    for (std::uint64_t index = std::exchange(first, 0); index < count; ++index) {
      if (!visit(FL_TRY(block.at(index, count)))) {
        return {};
      }
    }
  }
  return {};
}

Result<std::optional<VolumeIndex::InodeView>> VolumeIndex::find(const InodeView& folder,
                                                                std::string_view name) const {
  if (!folder.is_folder()) {
    return std::nullopt;
  }
  const auto first_in = [&](std::uint64_t number) {
    const DirentBlock block(folder.content, number);
    return block.count().and_then([&](std::uint64_t count) { return block.at(0, count); });
  };
  const DirentBlock block(
      folder.content,
      FL_TRY(last_at_or_before(name, divide_up(folder.content.size(), kBlockBytes), first_in)));
  const std::uint64_t count = FL_TRY(block.count());
  const auto entry_at = [&](std::uint64_t index) { return block.at(index, count); };
  const FolderEntry entry = FL_TRY(entry_at(FL_TRY(last_at_or_before(name, count, entry_at))));
  return entry.name == name ? std::optional(FL_TRY(read_inode(entry.id))) : std::nullopt;
}

Result<std::uint32_t> VolumeIndex::piece_of(const InodeView& file, std::uint64_t chunk,
                                            std::uint32_t hint) const {
  std::string_view row = file.chunks.substr(std::min(chunk, file.piece_count()) * sizeof(erofs::ChunkIndex));
  const erofs::ChunkIndex entry = unpack<erofs::ChunkIndex>(row).value_or({});
  if (entry.unused == 0 && entry.device > 0 && entry.device <= segments_.size()) {
    const bool is_hinted = hint >= first_pieces_[entry.device - 1] && hint < first_pieces_[entry.device] &&
                           pieces_[hint].block == entry.block;
    const auto number = is_hinted ? hint : piece_at(entry.device - 1, entry.block);
    if (number && pieces_[*number].bytes == std::min(kPieceBytes, file.size - (chunk * kPieceBytes))) {
      return *number;
    }
  }
  return damaged_index("a file has a piece that no pack has");
}

std::optional<std::uint32_t> VolumeIndex::piece_at(std::uint32_t segment, std::uint32_t block) const {
  const std::span<const Piece> candidates = pieces_in(segment);
  const auto found = std::ranges::lower_bound(candidates, block, {}, &Piece::block);
  if (found == candidates.end() || found->block != block) {
    return std::nullopt;
  }
  return static_cast<std::uint32_t>(&*found - pieces_.data());
}

bool VolumeIndex::has_piece(BuildId segment, const Piece& piece) const {
  const auto found = std::ranges::find(segments_, segment);
  const auto number = found != segments_.end()
                          ? piece_at(static_cast<std::uint32_t>(found - segments_.begin()), piece.block)
                          : std::nullopt;
  return number && bytes_of(pieces_[*number]) == bytes_of(piece);
}

std::uint64_t VolumeIndex::stamp_of(Nid id) const {
  const auto found = std::ranges::lower_bound(stamps_, id, {}, &SourceStamp::inode);
  return found != stamps_.end() && found->inode == id ? found->value : 0;
}

const Pack& VolumeIndex::pack_of(std::uint32_t piece) const {
  return *std::prev(std::ranges::upper_bound(packs_, piece, {}, &Pack::first_piece));
}

std::span<const Piece> VolumeIndex::pieces_in(const Pack& pack) const {
  const std::size_t end = &pack == &packs_.back() ? pieces_.size() : std::next(&pack)->first_piece;
  return pieces_.subspan(pack.first_piece, end - pack.first_piece);
}

std::span<const Piece> VolumeIndex::pieces_in(std::uint32_t segment) const {
  return pieces_.subspan(first_pieces_[segment], first_pieces_[segment + 1] - first_pieces_[segment]);
}

}  // namespace feedline::volume
