#include "volumes/build/piece_packer.h"

#include <ranges>

namespace feedline::volume {
namespace {

/// The base index's pages are released each time this many pieces have been read.
constexpr std::uint32_t kPiecesInMemory = 250'000;

}  // namespace

PiecePacker::PiecePacker(const VolumeIndex* base, BuildId build, ResumeLog& resume_log,
                         PackWriter& pack_writer)
    : base_(base),
      build_(build),
      base_pieces_(base != nullptr ? static_cast<std::uint32_t>(base->pieces().size()) : 0),
      resume_log_(resume_log),
      pack_writer_(pack_writer),
      used_(base_pieces_ + resume_log.size()) {}

Result<> PiecePacker::index_existing_pieces() {
  if (base_ != nullptr && base_->segments().size() == kMaxSegments) {
    dropped_segment_ =
        std::ranges::min(std::views::iota(std::uint32_t{0}, std::uint32_t{kMaxSegments}), {},
                         [&](std::uint32_t segment) { return base_->pieces_in(segment).size(); });
  }
  for (std::uint32_t number = 0; number < base_pieces_; ++number) {
    if (!dropped_segment_ || base_->pack_of(number).segment != *dropped_segment_) {
      by_content_.add(base_->pieces()[number].checksum, number);
    }
    if (number % kPiecesInMemory == 0) {
      base_->release_pages();
    }
  }
  std::uint32_t number = base_pieces_;
  for (const ResumeLog::StoredPack& stored : resume_log_.packs()) {
    for (const ResumeLog::PieceRow& row : FL_TRY(resume_log_.rows(stored.pack.first_piece, stored.end))) {
      by_content_.add(row.piece.checksum, number);
      if (row.source_hash != 0) {
        by_source_hash_.add(row.source_hash, number);
      }
      ++number;
    }
  }
  return {};
}

std::optional<std::uint32_t> PiecePacker::find_in_base(const VolumeIndex::InodeView& file,
                                                       std::uint64_t chunk) const {
  const Result<std::uint32_t> number = base_->piece_of(file, chunk);
  return number && base_->pack_of(*number).segment != dropped_segment_ ? std::optional(*number)
                                                                       : std::nullopt;
}

std::optional<std::uint32_t> PiecePacker::find_resumed(std::uint64_t source_hash) const {
  return by_source_hash_.find(source_hash, [&](std::uint32_t number) {
    return row_of(number).value_or({}).source_hash == source_hash;
  });
}

Result<erofs::ChunkIndex> PiecePacker::reuse(std::uint32_t number) {
  if (base_ != nullptr && number % kPiecesInMemory == 0) {
    base_->release_pages();
  }
  return mark_used(number, FL_TRY(row_of(number)).piece.block);
}

Result<erofs::ChunkIndex> PiecePacker::add(const Piece& piece, std::string_view bytes,
                                           std::uint64_t source_hash) {
  const auto is_same = [&](std::uint32_t number) {
    return row_of(number).value_or({}).piece.hash == piece.hash;
  };
  if (const std::optional<std::uint32_t> same = by_content_.find(piece.checksum, is_same)) {
    return reuse(*same);
  }
  const std::uint32_t number = base_pieces_ + resume_log_.size();
  const std::uint32_t block = FL_TRY(pack_writer_.add({.piece = piece, .source_hash = source_hash}, bytes));
  by_content_.add(piece.checksum, number);
  used_.push_back(true);
  added_bytes_ += bytes.size();
  return mark_used(number, block);
}

Result<> PiecePacker::finish(IndexWriter& writer) {
  FL_TRY(pack_writer_.finish());
  for (const BuildId segment : devices_) {
    if (segment == build_) {
      FL_TRY(write_own_packs(writer));
      continue;
    }
    for (const Pack& pack : base_->packs()) {
      if (base_->segments()[pack.segment] == segment) {
        FL_TRY(write_pack(writer, segment, pack, pack.first_piece, base_->pieces_in(pack)));
      }
    }
  }
  return {};
}

Result<> PiecePacker::write_own_packs(IndexWriter& writer) const {
  for (const ResumeLog::StoredPack& stored : resume_log_.packs()) {
    const std::vector<ResumeLog::PieceRow> rows =
        FL_TRY(resume_log_.rows(stored.pack.first_piece, stored.end));
    FL_TRY(write_pack(
        writer, build_, stored.pack, base_pieces_ + stored.pack.first_piece,
        rows | std::views::transform(&ResumeLog::PieceRow::piece) | std::ranges::to<std::vector>()));
  }
  return {};
}

Result<> PiecePacker::write_pack(IndexWriter& writer, BuildId segment, const Pack& pack, std::uint32_t first,
                                 std::span<const Piece> pieces) const {
  std::vector<Piece> used;
  std::ranges::copy_if(pieces, std::back_inserter(used), [&](const Piece&) { return used_[first++]; });
  return used.empty() ? Result<>() : writer.add_pack(segment, pack, used);
}

Result<ResumeLog::PieceRow> PiecePacker::row_of(std::uint32_t number) const {
  if (number < base_pieces_) {
    return ResumeLog::PieceRow{.piece = base_->pieces()[number]};
  }
  return FL_TRY(resume_log_.rows(number - base_pieces_, number - base_pieces_ + 1)).front();
}

erofs::ChunkIndex PiecePacker::mark_used(std::uint32_t number, std::uint32_t block) {
  used_[number] = true;
  const BuildId segment = number < base_pieces_ ? base_->segments()[base_->pack_of(number).segment] : build_;
  const auto device = std::ranges::find(devices_, segment) - devices_.begin();
  if (std::cmp_equal(device, devices_.size())) {
    devices_.push_back(segment);
  }
  return {.device = static_cast<std::uint16_t>(device + 1), .block = block};
}

}  // namespace feedline::volume
