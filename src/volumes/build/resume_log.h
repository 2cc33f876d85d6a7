#pragma once

#include <vector>

#include "os/fd.h"
#include "volumes/erofs/index_tables.h"

namespace feedline::volume {

/// The pieces that a build has made, and those of its packs that the store has. They are on the disk, so that
/// they take no memory and a later build can go on from them. Not thread-safe.
class ResumeLog {
 public:
  struct PieceRow {
    Piece piece;
    std::uint64_t source_hash = 0;  ///< Tells which part of which version of which file it was.
  };

  /// Keeps the packs that are whole, and their pieces.
  static Result<ResumeLog> open(const std::string& folder);

  Result<> add(const PieceRow& row);

  /// In their order. `end` is the number of the piece that follows it.
  Result<> add(const Pack& pack, std::uint32_t end);

  [[nodiscard]] Result<std::vector<PieceRow>> rows(std::uint32_t first, std::uint32_t end) const;
  [[nodiscard]] std::uint32_t size() const { return size_; }

  struct StoredPack {
    Pack pack;
    std::uint32_t end = 0;
    std::uint32_t unused = 0;
    std::uint64_t checksum = 0;  ///< Of the rest, and of the rows.
  };
  [[nodiscard]] const std::vector<StoredPack>& packs() const { return packs_; }

 private:
  [[nodiscard]] Result<std::uint64_t> checksum_of(StoredPack stored) const;

  Fd rows_file_;
  Fd packs_file_;
  std::uint32_t size_ = 0;
  std::vector<StoredPack> packs_;
};

}  // namespace feedline::volume
