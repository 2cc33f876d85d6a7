#pragma once

#include "volumes/build/dedup_index.h"
#include "volumes/build/pack_writer.h"
#include "volumes/erofs/index_writer.h"
#include "volumes/erofs/volume_index.h"

namespace feedline::volume {

/// Decides where each piece of a new version lies. A piece with the same bytes as one of the base version or
/// of this build is shared, and any other is appended to a pack. The base's pieces retain their numbers, and
/// this build's pieces are numbered after them. Not thread-safe.
class PiecePacker {
 public:
  /// `base` may be null.
  PiecePacker(const VolumeIndex* base, BuildId build, ResumeLog& resume_log, PackWriter& pack_writer);

  /// Indexes the pieces of the base and of an interrupted build. Must precede any other call.
  Result<> index_existing_pieces();

  /// The number of the base's piece for a file's chunk, unless that piece lies in the segment that is being
  /// dropped.
  [[nodiscard]] std::optional<std::uint32_t> find_in_base(const VolumeIndex::InodeView& file,
                                                          std::uint64_t chunk) const;

  /// The number of the piece that an interrupted build made from the same chunk of the source.
  [[nodiscard]] std::optional<std::uint32_t> find_resumed(std::uint64_t source_hash) const;

  Result<erofs::ChunkIndex> reuse(std::uint32_t number);
  Result<erofs::ChunkIndex> add(const Piece& piece, std::string_view bytes, std::uint64_t source_hash);

  /// Waits for the uploads, and writes the index's tables of packs and pieces.
  Result<> finish(IndexWriter& writer);

  [[nodiscard]] std::uint64_t added_bytes() const { return added_bytes_; }

 private:
  [[nodiscard]] Result<ResumeLog::PieceRow> row_of(std::uint32_t number) const;
  erofs::ChunkIndex mark_used(std::uint32_t number, std::uint32_t block);
  Result<> write_pack(IndexWriter& writer, BuildId segment, const Pack& pack, std::uint32_t first,
                      std::span<const Piece> pieces) const;
  Result<> write_own_packs(IndexWriter& writer) const;

  const VolumeIndex* const base_;
  const BuildId build_;
  const std::uint32_t base_pieces_;
  ResumeLog& resume_log_;
  PackWriter& pack_writer_;
  std::optional<std::uint32_t> dropped_segment_;  // The base's smallest, if it has kMaxSegments.
  DedupIndex by_content_;
  DedupIndex by_source_hash_;
  std::vector<bool> used_;        // By piece.
  std::vector<BuildId> devices_;  // In the order of their first use.
  std::uint64_t added_bytes_ = 0;
};

}  // namespace feedline::volume
