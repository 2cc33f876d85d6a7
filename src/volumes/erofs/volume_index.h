// Reads an index: an EROFS image with all of a version but its files' bytes, and the tables that say where
// those are. Each read stays within the file, whatever that holds. Only `check_index` says that it is sound.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "os/fd.h"
#include "volumes/erofs/inode_stat.h"

namespace feedline::volume {

/// Thread-safe. It keeps its file open, which keeps the version's bytes from being freed.
class VolumeIndex {
 public:
  /// Its views hold as long as the index.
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
    std::uint64_t next_position = 0;  ///< The position of the one after it.
  };

  /// Returns whether to go on.
  using Visitor = std::function<bool(const FolderEntry& entry)>;

  static Result<std::shared_ptr<const VolumeIndex>> open(Fd file);
  VolumeIndex(VolumeIndex&&) = delete;
  ~VolumeIndex();

  [[nodiscard]] Nid root() const { return superblock_.root; }
  [[nodiscard]] Result<InodeView> read_inode(Nid id) const;

  /// With "." and "..", in the order of the names' bytes. The first position is 0.
  [[nodiscard]] Result<> list(const InodeView& folder, std::uint64_t position, const Visitor& visit) const;
  [[nodiscard]] Result<std::optional<InodeView>> find(const InodeView& folder, std::string_view name) const;

  /// The number of a file's piece. `hint` is where it may be.
  [[nodiscard]] Result<std::uint32_t> piece_of(const InodeView& file, std::uint64_t chunk,
                                               std::uint32_t hint = 0) const;

  /// Whether this version has the same piece in the same place.
  [[nodiscard]] bool has_piece(BuildId segment, const Piece& piece) const;

  /// 0 if it has none.
  [[nodiscard]] std::uint64_t stamp_of(Nid id) const;

  [[nodiscard]] std::span<const Piece> pieces() const { return pieces_; }
  [[nodiscard]] std::span<const Pack> packs() const { return packs_; }
  [[nodiscard]] std::span<const BuildId> segments() const { return segments_; }
  [[nodiscard]] std::span<const SourceStamp> stamps() const { return stamps_; }

  /// These take and give members of `packs`.
  [[nodiscard]] const Pack& pack_of(std::uint32_t piece) const;
  [[nodiscard]] std::span<const Piece> pieces_in(const Pack& pack) const;
  [[nodiscard]] std::span<const Piece> pieces_in(std::uint32_t segment) const;

  /// How far into a segment this version reaches.
  [[nodiscard]] std::uint64_t end_of(std::uint32_t segment) const { return pieces_in(segment).back().end(); }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] std::string_view file_system() const { return file_system_; }
  [[nodiscard]] const Fd& file() const { return file_; }

  /// Gives up the pages that have been read, so that a walk of any index takes little memory.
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
  std::vector<Pack> packs_;  // A copy, since it leads into the other tables and the file may change.
  std::vector<BuildId> segments_;
  std::vector<std::uint32_t> first_pieces_;  // Of each segment, and then the count of all.
};

/// The error for an index that is not as it should be.
std::unexpected<Error> damaged_index(std::string_view what);

}  // namespace feedline::volume
