#pragma once

#include "volumes/build/dedup_index.h"
#include "volumes/build/pack_writer.h"
#include "volumes/erofs/index_writer.h"
#include "volumes/erofs/volume_index.h"

namespace feedline::volume {

/// Gives each piece of a new version its place: one that the same bytes have in the base version or in this
/// build, or else a new one. The base's pieces keep their numbers, and the build's follow. Not thread-safe.
class PiecePacker {
 public:
  /// `base` may be null.
  PiecePacker(const VolumeIndex* base, BuildId build, ResumeLog& resume_log, PackWriter& pack_writer);

  /// Learns the pieces that there are. It comes before any other call.
  Result<> index_existing_pieces();

  /// The number of a piece of the base, unless that is in a segment that has to be given up.
  [[nodiscard]] std::optional<std::uint32_t> find_in_base(const VolumeIndex::InodeView& file,
                                                          std::uint64_t chunk) const;

  /// The number of the piece that an interrupted build has made of this origin.
  [[nodiscard]] std::optional<std::uint32_t> find_resumed(std::uint64_t origin) const;

  Result<erofs::ChunkIndex> reuse(std::uint32_t number);
  Result<erofs::ChunkIndex> add(const Piece& piece, std::string_view bytes, std::uint64_t origin);

  /// Waits for the store, and writes the tables.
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
  std::optional<std::uint32_t> dropped_segment_;  // A segment of the base.
  DedupIndex by_content_;
  DedupIndex by_source_hash_;
  std::vector<bool> used_;        // By piece.
  std::vector<BuildId> devices_;  // In the order of their first use.
  std::uint64_t added_bytes_ = 0;
};

}  // namespace feedline::volume
