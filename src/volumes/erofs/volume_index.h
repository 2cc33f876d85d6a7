// This folder reads, writes and checks a volume's index. An index is one file: an EROFS image with all names
// and inodes of a version, followed by tables that say where the files' bytes lie. The kernel mounts that
// same file.
//
// `VolumeIndex` never reads outside the file, whatever the file holds. Only `check_index` establishes that
// the content is valid.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "os/fd.h"
#include "volumes/erofs/inode_stat.h"

namespace feedline::volume {

/// An index, mapped into memory. It holds its file open, which stops GC from freeing the version's bytes.
/// Thread-safe.
class VolumeIndex {
 public:
  /// An inode. Its string views are valid as long as the index.
  struct InodeView : InodeStat {
    Nid id = 0;
    std::string_view attributes;  ///< For `decode_attributes`.
    std::string_view content;     ///< Of a folder, a link or a tiny file.
    std::string_view chunks;      ///< Of any other file.

    [[nodiscard]] const InodeStat& inode() const { return *this; }
    [[nodiscard]] std::uint64_t piece_count() const { return chunks.size() / sizeof(erofs::ChunkIndex); }
  };

  struct FolderEntry {
    std::string_view name;
    Nid id = 0;
    mode_t type = 0;
    std::uint64_t next_position = 0;  ///< The position of the next entry, for `list`.
  };

  /// Returns whether to go on.
  using Visitor = std::function<bool(const FolderEntry& entry)>;

  static Result<std::shared_ptr<const VolumeIndex>> open(Fd file);
  VolumeIndex(VolumeIndex&&) = delete;
  ~VolumeIndex();

  [[nodiscard]] Nid root() const { return superblock_.root; }
  [[nodiscard]] Result<InodeView> read_inode(Nid id) const;

  /// Visits a folder's entries from `position` on, sorted by name and including "." and "..". The first
  /// position is 0.
  [[nodiscard]] Result<> list(const InodeView& folder, std::uint64_t position, const Visitor& visit) const;
  [[nodiscard]] Result<std::optional<InodeView>> find(const InodeView& folder, std::string_view name) const;

  /// The number of the piece that holds a file's chunk. `hint` is the likely number, and saves a search if it
  /// is right.
  [[nodiscard]] Result<std::uint32_t> piece_of(const InodeView& file, std::uint64_t chunk,
                                               std::uint32_t hint = 0) const;

  /// Whether this version has an identical piece at the same offset of that segment.
  [[nodiscard]] bool has_piece(BuildId segment, const Piece& piece) const;

  /// 0 if the file has no stamp.
  [[nodiscard]] std::uint64_t stamp_of(Nid id) const;

  [[nodiscard]] std::span<const Piece> pieces() const { return pieces_; }
  [[nodiscard]] std::span<const Pack> packs() const { return packs_; }
  [[nodiscard]] std::span<const BuildId> segments() const { return segments_; }

  /// These take and return references into `packs()`, and not copies.
  [[nodiscard]] const Pack& pack_of(std::uint32_t piece) const;
  [[nodiscard]] std::span<const Piece> pieces_in(const Pack& pack) const;
  [[nodiscard]] std::span<const Piece> pieces_in(std::uint32_t segment) const;

  /// The offset in a segment at which this version's last piece ends.
  [[nodiscard]] std::uint64_t end_of(std::uint32_t segment) const { return pieces_in(segment).back().end(); }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] std::string_view file_system() const { return file_system_; }
  [[nodiscard]] const Fd& file() const { return file_; }

  /// Releases the mapped pages that have been read, so that walking an index of any size takes little memory.
  void release_pages() const;

 private:
  VolumeIndex(Fd file, std::string_view bytes) : file_(std::move(file)), bytes_(bytes) {}

  Result<> read_tables();
  [[nodiscard]] std::optional<std::uint32_t> piece_at(std::uint32_t segment, std::uint32_t block) const;
  [[nodiscard]] Result<std::string_view> slice(std::uint64_t offset, std::uint64_t size) const;

  const Fd file_;
  const std::string_view bytes_;  // A mapping.
  std::string_view file_system_;
  erofs::Superblock superblock_;
  std::span<const Piece> pieces_;
  std::span<const SourceStamp> stamps_;
  std::vector<Pack> packs_;  // Copied, since it indexes the other tables and the mapped file may change.
  std::vector<BuildId> segments_;
  std::vector<std::uint32_t> first_pieces_;  // Each segment's first piece, and then the piece count.
};

using IndexPtr = std::shared_ptr<const VolumeIndex>;

/// The error for a malformed index.
std::unexpected<Error> damaged_index(std::string_view what);

}  // namespace feedline::volume
